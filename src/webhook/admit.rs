//! From a review's bytes to a decision: reads what the pure rules need from the cluster, and records the Events.

use indexmap::IndexMap;
use k8s_openapi::api::core::v1::ObjectReference;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::review::{self, NotAReview, Request};
use crate::cluster::events::{INJECTION_DENIED, INJECTION_WARNING, Recorder};
use crate::cluster::limit_ranges::LimitRanges;
use crate::cluster::owners::{Owners, OwningTrial};
use crate::cluster::registry::Registry;
use crate::inject::job;
use crate::inject::pod::{Pod, Text, parse};
use crate::inject::{self, Code, Context, Decision, INJECT_LABEL, Note, Settings, Verdict};
use crate::workload::{Job, Owner};

pub struct Admitter {
    pub settings: Settings,
    pub owners: Option<Owners>,
    /// Without this, owners are read only to refuse a Trial's pod that would otherwise run with no collector.
    pub serves_trials: bool,
    pub registry: Option<Registry>,
    pub events: Option<Recorder>,
    pub limit_ranges: LimitRanges,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Route {
    Pod,
    Job,
}

/// A decision, and what it was about.
pub struct Admission {
    pub uid: String,
    pub namespace: String,
    /// The object's name, or the prefix from which one will be generated.
    pub name: String,
    pub decision: Decision,
    dry_run: bool,
    /// Where Events go: the Trial, or else the object's own controller.
    subject: Option<Owner>,
    deadline: Instant,
}

impl Admitter {
    pub async fn admit(
        &self,
        route: Route,
        body: &mut [u8],
        deadline: Instant,
    ) -> Result<Admission, NotAReview> {
        let text = review::text(body)?;
        let admission = match route {
            Route::Pod => self.pod(text, deadline).await,
            Route::Job => self.job(text, deadline).await,
        };
        let admission = match admission {
            Err(NotAReview::Json(_)) => Box::pin(self.mistyped(route, text, deadline)).await?,
            admission => admission?,
        };
        if let Some(events) = self.events.as_ref().filter(|_| !admission.dry_run) {
            admission.record(events);
        }
        Ok(admission)
    }

    async fn pod(&self, text: &str, deadline: Instant) -> Result<Admission, NotAReview> {
        let request = Request::<Pod>::parse(text)?;
        let mut admission = Admission::new(&request, deadline);
        if let Some(pod) = request.created("Pod")? {
            let decision = self.decide(pod, &mut admission).await;
            admission.conclude(decision.unwrap_or_else(Decision::deny));
        }
        Ok(admission)
    }

    async fn decide(&self, pod: &Pod<'_>, admission: &mut Admission) -> Result<Decision, Note> {
        let metadata = pod.metadata.as_ref();
        let owners = metadata.map(|metadata| metadata.owners()).unwrap_or_default();
        let name = metadata.and_then(|it| it.name.as_deref().or(it.generate_name.as_deref()));
        admission.describe(name, owners);
        let owning = if self.serves_trials {
            self.trial(owners, admission).await?
        } else if pod.label(INJECT_LABEL) != Some("true")
            && matches!(self.trial(owners, admission).await, Ok(Some(_)))
        {
            let message = "this is a Trial's pod, and the server runs without --katib: set TRIALTAP_KATIB=true on its \
                           Deployment, or wait for the rollout that does";
            return Err(Code::TrialsNotServed.with(message));
        } else {
            None
        };
        let Admission { namespace, deadline, .. } = &*admission;
        let suggestion = match (&self.owners, &owning) {
            (Some(owners), Some(owning)) if inject::trial::collects_from(&owning.trial, pod) => {
                owners.suggestion(namespace, owning, *deadline).await?
            }
            _ => None,
        };
        let fitted = self.limit_ranges.fit(namespace, &self.settings.resources);
        let context = Context {
            trial: owning.as_ref().map(|owning| &*owning.trial),
            suggestion: suggestion.as_deref(),
            resources: fitted.as_ref().unwrap_or(&self.settings.resources),
            ..Context::new(&self.settings, namespace)
        };
        let decision = inject::decide(pod, context);
        let (Some(query), Some(registry)) = (&decision.image_query, &self.registry) else {
            return Ok(decision);
        };
        // Boxed, so that other requests don't carry this large future.
        let command = Box::pin(registry.command(namespace, query, *deadline)).await;
        let command = command.map_err(|error| query.unanswered(&format!("{error:#}")))?;
        Ok(inject::decide(pod, Context { image_command: Some(&command), ..context }))
    }

    async fn job(&self, text: &str, deadline: Instant) -> Result<Admission, NotAReview> {
        let request = Request::<Job>::parse(text)?;
        let mut admission = Admission::new(&request, deadline);
        let Some(job) = request.created("Job")? else { return Ok(admission) };
        let owners = &job.metadata.owner_references;
        let name = job.metadata.name.as_ref().or(job.metadata.generate_name.as_ref());
        admission.describe(name.map(String::as_str), owners);
        // A Job further down, as in a JobSet, is retried by its own controller's rules.
        let trials: Vec<_> = owners.iter().filter(|o| o.is_trial()).cloned().collect();
        let decision = if self.settings.keep_retries {
            Decision::skip(Code::RetriesKept, "--keep-retries is set")
        } else {
            match self.trial(&trials, &mut admission).await {
                Ok(Some(owning)) => job::decide(job, &owning.trial),
                Ok(None) => job::not_a_trials(),
                Err(cause) => job::undecided(cause),
            }
        };
        admission.conclude(decision);
        Ok(admission)
    }

    /// The answer when the object has a field of the wrong type: a denial only for a pod that asked.
    async fn mistyped(
        &self,
        route: Route,
        text: &str,
        deadline: Instant,
    ) -> Result<Admission, NotAReview> {
        let request = Request::<&RawValue>::parse(text)?;
        let mut admission = Admission::new(&request, deadline);
        let Some(object) = request.created(if route == Route::Pod { "Pod" } else { "Job" })? else {
            return Ok(admission);
        };
        let metadata = member(Some(object), "metadata");
        let owners: Vec<Owner> = member(metadata, "ownerReferences")
            .and_then(|raw| serde_json::from_str(raw.get()).ok())
            .unwrap_or_default();
        admission.describe(None, &owners);
        if route == Route::Job {
            let cause =
                Code::UnreadableObject.with(parse::<Job>(object.get()).err().unwrap_or_default());
            admission.conclude(if owners.iter().any(Owner::is_trial) {
                job::undecided(cause)
            } else {
                job::not_a_trials()
            });
            return Ok(admission);
        }
        let label = member(member(metadata, "labels"), INJECT_LABEL);
        let is_trial = matches!(self.trial(&owners, &mut admission).await, Ok(Some(_)));
        admission.conclude(
            if is_trial || label.is_some_and(|raw| raw.get().trim_matches('"') == "true") {
                let cause = parse::<Pod>(object.get()).err().unwrap_or_default();
                Decision::deny(
                    Code::UnreadableObject.with(format!("the pod is not valid: {cause}")),
                )
            } else {
                Decision::not_asked()
            },
        );
        Ok(admission)
    }

    async fn trial(
        &self,
        owners: &[Owner],
        admission: &mut Admission,
    ) -> Result<Option<OwningTrial>, Note> {
        let Some(reader) = &self.owners else { return Ok(None) };
        let warnings = &mut admission.decision.warnings;
        let owning =
            reader.trial(&admission.namespace, owners, admission.deadline, warnings).await?;
        if let Some(owning) = &owning {
            admission.subject = Some(owning.reference.clone());
        }
        Ok(owning)
    }
}

/// A member of something that may or may not be an object.
fn member<'a>(object: Option<&'a RawValue>, key: &str) -> Option<&'a RawValue> {
    serde_json::from_str::<IndexMap<Text, &RawValue>>(object?.get()).ok()?.get(key).copied()
}

impl Admission {
    fn new<'a, T: Deserialize<'a>>(request: &Request<'a, T>, deadline: Instant) -> Self {
        Self {
            uid: request.uid.to_string(),
            namespace: request.namespace().to_owned(),
            name: String::new(),
            decision: Decision::skip(
                Code::NotApplicable,
                "the request creates nothing that this route reads",
            ),
            dry_run: request.dry_run == Some(true),
            subject: None,
            deadline,
        }
    }

    /// Notes which object the request is about.
    fn describe(&mut self, name: Option<&str>, owners: &[Owner]) {
        self.name = name.unwrap_or_default().to_owned();
        let controller = owners.iter().find(|owner| owner.controller == Some(true));
        self.subject = controller.or(owners.first()).cloned();
    }

    /// People don't see an answer given to a controller. A pod with no owner was sent by someone who does.
    fn record(&self, events: &Recorder) {
        let Some(owner) = &self.subject else { return };
        let warn = |reason, message| {
            let Owner { api_version, kind, name, uid, .. } = owner.clone();
            let subject = ObjectReference {
                api_version: Some(api_version),
                kind: Some(kind),
                namespace: Some(self.namespace.clone()),
                name: Some(name),
                uid: Some(uid),
                ..ObjectReference::default()
            };
            events.warn(subject, reason, message);
        };
        if let Verdict::Deny(message) = &self.decision.verdict {
            warn(INJECTION_DENIED, message);
        }
        for warning in self.decision.warnings.iter().take(review::MAX_WARNINGS) {
            warn(INJECTION_WARNING, &warning.message);
        }
    }

    /// Keeps the warnings that were met on the way.
    fn conclude(&mut self, mut decision: Decision) {
        decision.warnings.append(&mut self.decision.warnings);
        self.decision = decision;
    }
}
