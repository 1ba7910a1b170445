//! The findings that follow from how an attempt began and ended, and from a backlog.

use trialtap_core::finding::{Finding, FindingCode};

const CATCH_UP_SOONER: &str = "to shorten this, list the metrics that you want, or in a pod give \
    the sidecar more CPU (serve --sidecar-cpu)";

pub fn stop_missed() -> Finding {
    let message = "the stop rules were met only as the command ended; if they should have been \
                   earlier, it holds its output back: a filter in a pipe may, and \
                   a bar drawn with `rich`, as Lightning's is, prints only its last frame";
    Finding::new(FindingCode::StopMissed, message)
}

pub fn stop_cut_short(handler_status: u8) -> Finding {
    const KILLED: u8 = 128 + libc::SIGKILL as u8;
    let (what, fix) = match handler_status {
        KILLED => (
            "was killed before it had finished".to_owned(),
            "give it longer with the pod's terminationGracePeriodSeconds or --stop-grace, and under \
             torchrun with that program's own limit of 30 s too",
        ),
        status => (format!("exited {status}"), "see the end of its output"),
    };
    let message = format!(
        "a rule sent the command TERM, and its handler {what}, so a checkpoint may be half \
         written: {fix}"
    );
    Finding::new(FindingCode::StopCutShort, message)
}

pub fn overlap_with_previous_attempt() -> Finding {
    let message = "the collector was away when the command restarted, so what this attempt wrote \
                   until its return may have been counted for the attempt before too";
    Finding::new(FindingCode::InputSkipped, message)
}

pub fn directory_deleted() -> Finding {
    Finding::new(FindingCode::CollectorFailed, "the run directory was deleted")
}

pub fn output_dropped(bytes: u64, output_holds_metrics: bool) -> Finding {
    let effect = if output_holds_metrics {
        "values may be missing"
    } else {
        "the metrics have another source and are whole"
    };
    let message = format!(
        "{bytes} bytes of output did not reach the collector, because it had stalled or the run \
         directory's disk was full; {effect}"
    );
    Finding::new(FindingCode::OutputDropped, message)
}

pub fn behind_running_command() -> Finding {
    let message = format!(
        "the collector is behind the command, so these metrics are not the latest; {CATCH_UP_SOONER}"
    );
    Finding::new(FindingCode::CatchingUp, message)
}

pub fn behind_ended_command(unread_bytes: u64) -> Finding {
    let what = match unread_bytes.div_ceil(1 << 20) {
        0 => "its metrics".to_owned(),
        mebibytes => format!("{mebibytes} MiB of its output"),
    };
    let message = format!(
        "the command has ended, and the run ends when the collector has read {what}; \
         {CATCH_UP_SOONER}"
    );
    Finding::new(FindingCode::CatchingUp, message)
}
