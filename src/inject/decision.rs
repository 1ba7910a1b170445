//! The answer to a review. One code feeds the log, the metric and the audit record.

use super::ImageQuery;

#[derive(Debug)]
pub struct Decision {
    pub code: Code,
    pub verdict: Verdict,
    pub warnings: Vec<Note>,
    /// Set on a denial that the image's own command would lift.
    pub image_query: Option<ImageQuery>,
}

#[derive(Debug)]
pub enum Verdict {
    Skip(&'static str),
    /// A JSON Patch.
    Patch(Vec<u8>),
    Deny(String),
}

/// A warning, or the cause of a denial. The message may quote the pod, so it is never logged.
#[derive(Debug, Clone, PartialEq)]
pub struct Note {
    pub code: Code,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Code {
    Injected,
    TrialLabelled,
    FailurePolicyAdded,

    NotAsked,
    NotApplicable,
    AlreadyInjected,
    InjectedByKatib,
    RetriesKept,

    UnreadableObject,
    BadAnnotation,
    BadTrial,
    NoSuchContainer,
    BadSource,
    CommandUnknown,
    NameTaken,
    WindowsPod,
    TooLarge,
    OwnerUnavailable,
    TrialsNotServed,

    IgnoredAnnotation,
    MisplacedSetting,
    DoubtfulContainer,
    DoubtfulFilter,
    HiddenFiles,
    NeedsShellJoin,
    OwnerForbidden,
    OwnerLimit,
}

impl Code {
    pub fn name(self) -> &'static str {
        match self {
            Self::Injected => "injected",
            Self::TrialLabelled => "trial_labelled",
            Self::FailurePolicyAdded => "failure_policy_added",
            Self::NotAsked => "not_asked",
            Self::NotApplicable => "not_applicable",
            Self::AlreadyInjected => "already_injected",
            Self::InjectedByKatib => "injected_by_katib",
            Self::RetriesKept => "retries_kept",
            Self::UnreadableObject => "unreadable_object",
            Self::BadAnnotation => "bad_annotation",
            Self::BadTrial => "bad_trial",
            Self::NoSuchContainer => "no_such_container",
            Self::BadSource => "bad_source",
            Self::CommandUnknown => "command_unknown",
            Self::NameTaken => "name_taken",
            Self::WindowsPod => "windows_pod",
            Self::TooLarge => "too_large",
            Self::OwnerUnavailable => "owner_unavailable",
            Self::TrialsNotServed => "trials_not_served",
            Self::IgnoredAnnotation => "ignored_annotation",
            Self::MisplacedSetting => "misplaced_setting",
            Self::DoubtfulContainer => "doubtful_container",
            Self::DoubtfulFilter => "doubtful_filter",
            Self::HiddenFiles => "hidden_files",
            Self::NeedsShellJoin => "needs_shell_join",
            Self::OwnerForbidden => "owner_forbidden",
            Self::OwnerLimit => "owner_limit",
        }
    }

    pub fn with(self, message: impl Into<String>) -> Note {
        Note { code: self, message: message.into() }
    }
}

impl Verdict {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Skip(_) => "skip",
            Self::Patch(_) => "patch",
            Self::Deny(_) => "deny",
        }
    }
}

impl Decision {
    pub fn new(code: Code, verdict: Verdict) -> Self {
        Self { code, verdict, warnings: Vec::new(), image_query: None }
    }

    pub fn skip(code: Code, reason: &'static str) -> Self {
        Self::new(code, Verdict::Skip(reason))
    }

    pub fn not_asked() -> Self {
        Self::skip(
            Code::NotAsked,
            "the pod has no label `trialtap.dev/inject: \"true\"` and belongs to no Trial",
        )
    }

    pub fn deny(cause: Note) -> Self {
        Self::new(cause.code, Verdict::Deny(cause.message))
    }
}
