//! The output that was kept with a run, or that its pods' logs still have.

use std::io::{self, ErrorKind};
use std::ops::ControlFlow;

use k8s_openapi::api::core::v1::{Container, Secret};
use kube::api::LogParams;
use trialtap_collector::output::{KeptOutput, OutputKeeper};
use trialtap_core::provenance::Secrets;
use trialtap_core::summary::Outcome;
use trialtap_rundir::{Entry, OutputStream};

use super::stored_values::StoredAttempt;
use super::{Gap, Place, Run};
use crate::cluster::lookup::{Lookup, cause};
use crate::health::{PodView, secrets_in};

/// The output of one start of the command.
pub struct AttemptOutput {
    /// Its run or pod, and its attempt if there are several.
    pub title: String,
    pub kept: KeptOutput,
    /// What is missing, beside what lies between the kept start and end.
    pub gaps: Vec<Gap>,
}

impl Run {
    /// That of each attempt of each rank, oldest first.
    pub async fn output(&self) -> Vec<AttemptOutput> {
        let mut all = Vec::new();
        for Self { report, place, .. } in [self].into_iter().chain(&self.other_ranks) {
            let lacking = |cause: &str| AttemptOutput {
                title: report.target.clone(),
                kept: KeptOutput::default(),
                gaps: vec![Gap::loss(cause)],
            };
            match place {
                Place::Stored(attempts) => {
                    let is_only = attempts.len() == 1;
                    all.extend(attempts.iter().map(|it| stored(it, &report.target, is_only)));
                }
                Place::LogFile(_) => all.push(lacking("a sidecar's log has no kept output")),
                Place::Cluster(_, pods) if pods.is_empty() => all.push(lacking(
                    "it has no pod, and so no log. The annotation trialtap.dev/save keeps the output",
                )),
                Place::Cluster(lookup, pods) => {
                    for view in pods {
                        all.extend(of_pod(lookup, view).await);
                    }
                }
            }
        }
        all
    }
}

fn stored(
    StoredAttempt { number, files }: &StoredAttempt,
    run: &str,
    is_only: bool,
) -> AttemptOutput {
    let summary = files.summary().ok();
    let mut gaps = Vec::new();
    let is_running = summary.as_ref().is_some_and(|it| it.outcome == Outcome::Running);
    let kept = files.open(Entry::Output).and_then(KeptOutput::read).unwrap_or_else(|error: io::Error| {
        match error.kind() {
            ErrorKind::NotFound if is_running => {}
            ErrorKind::NotFound => gaps.push(Gap::loss(
                "no output was kept: it had no launcher, its disk was full, or an earlier release ran it",
            )),
            _ => gaps.push(Gap::loss(format!("its output can't be read: {error}"))),
        }
        KeptOutput::default()
    });
    gaps.extend(summary.iter().flat_map(Gap::of_output));
    gaps.extend(
        is_running.then(|| Gap::remark("it still runs, so its latest lines may be missing")),
    );
    let title = if is_only { run.to_owned() } else { format!("{run}, attempt {number}") };
    AttemptOutput { title, kept, gaps }
}

/// The kept output of a pod is on a volume that the API server does not reach. So the training
/// container's log is cut and masked here in the same way.
async fn of_pod(lookup: &Lookup, view: &PodView) -> Vec<AttemptOutput> {
    let Some((container, restarts)) = view.training_container() else { return Vec::new() };
    let (secrets, mut gaps) = secrets_of(lookup, container).await;
    gaps.extend(
        (restarts > 1).then(|| Gap::remark("the kubelet keeps only the last two attempts")),
    );
    let mut outputs = Vec::new();
    for previous in (restarts > 0).then_some(true).into_iter().chain([false]) {
        let mut keeper = OutputKeeper::default();
        let which =
            LogParams { container: Some(container.name.clone()), previous, ..Default::default() };
        let take_line = |line: &[u8]| {
            match line.ends_with(b"\n") {
                true => keeper.push(OutputStream::Stdout, &secrets.masked(line)),
                false => keeper
                    .push(OutputStream::Stdout, &[&secrets.masked_cut(line), &b"\n"[..]].concat()),
            }
            ControlFlow::Continue(())
        };
        let read = lookup.read_log(view.name(), &which, take_line).await;
        let printed_mib = view.summary.as_ref().filter(|_| !previous).map_or(0, |it| it.output_mib);
        // The summary of a running pod may be a moment older or newer than its log.
        let rotated_mib =
            printed_mib.saturating_sub(keeper.printed_bytes.div_ceil(1 << 20) as usize);
        match read {
            Err(error) => gaps.push(Gap::loss(format!("its log can't be read: {error}"))),
            Ok(()) if rotated_mib > 0 => gaps.push(Gap::remark(format!(
                "the kubelet has rotated its first {rotated_mib} MiB away. The annotation \
                 trialtap.dev/save keeps the start too"
            ))),
            Ok(()) => {}
        }
        let mut title = format!("pod/{}", view.name());
        if restarts > 0 {
            title += &format!(", attempt {}", restarts + u32::from(!previous));
        }
        outputs.push(AttemptOutput { title, kept: keeper.kept(), gaps: std::mem::take(&mut gaps) });
    }
    outputs
}

/// The container's secrets, with the values of the Secrets that its variables come from.
async fn secrets_of(lookup: &Lookup, container: &Container) -> (Secrets, Vec<Gap>) {
    let sources = container.env.iter().flatten().filter_map(|it| it.value_from.as_ref());
    let keys =
        sources.filter_map(|it| it.secret_key_ref.as_ref()).map(|it| (&it.name, Some(&it.key)));
    let whole = container.env_from.iter().flatten().filter_map(|it| it.secret_ref.as_ref());
    let (mut values, mut gaps) = (secrets_in(container).values().to_vec(), Vec::new());
    for (name, key) in keys.chain(whole.map(|it| (&it.name, None))) {
        let data = match lookup.api::<Secret>().get_opt(name).await {
            Ok(secret) => secret.and_then(|secret| secret.data).unwrap_or_default(),
            Err(error) => {
                let cause = cause(&error);
                gaps.push(Gap::remark(format!(
                    "the values of the Secret {name} are shown as `kubectl logs` shows them: {cause}"
                )));
                continue;
            }
        };
        let used = data.into_iter().filter(|(own, _)| key.is_none_or(|key| key == own));
        let used: Vec<_> =
            used.map(|(key, it)| (key, String::from_utf8_lossy(&it.0).into())).collect();
        let stored: Vec<_> = used.iter().map(|(key, _)| key.clone()).collect();
        values.extend_from_slice(Secrets::of(&[], used, &stored).values());
    }
    (Secrets::from_values(values), gaps)
}
