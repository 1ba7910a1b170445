//! The pods whose sidecars run, and the order in which their logs are read.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use tokio::time::Instant;
use trialtap_core::finding::FindingCode;
use trialtap_core::summary::Summary;

use super::warning::PodPlace;
use crate::health::{LocatedFinding, PodView, RunState};

/// No pod's log is read more often than this.
const VISIT_INTERVAL: Duration = Duration::from_secs(15);
/// The first visit comes this long after the pod is seen to run, so a short pod costs no read.
const FIRST_VISIT_AFTER: Duration = Duration::from_secs(5);

/// What is needed to read a pod's log, and to record an Event for it.
pub struct RunningPod {
    pub uid: String,
    pub place: PodPlace,
    pub sidecar: String,
}

/// A running pod, and what its visits have shown.
struct VisitedPod {
    pod: Arc<RunningPod>,
    /// The pods of one run have the same number. None for a pod with no job.
    run: Option<u64>,
    /// None until its log has been read.
    is_printing: Option<bool>,
    warned_of: Vec<FindingCode>,
    /// The watch has shown the pod since it last began to list them all.
    is_listed: bool,
}

/// Gives every running pod its turn. Memory grows with the pods, by their names only.
#[derive(Default)]
pub struct RunningPods {
    by_uid: HashMap<String, VisitedPod>,
    /// Uids, each with the time from which it is due. Those of pods that have gone are passed over.
    turns: VecDeque<(Instant, String)>,
}

impl RunningPods {
    pub fn begin_listing(&mut self) {
        self.by_uid.values_mut().for_each(|visited| visited.is_listed = false);
    }

    pub fn end_listing(&mut self) {
        self.by_uid.retain(|_, visited| visited.is_listed);
    }

    /// Adds the pod if it runs, and otherwise removes it.
    pub fn update(&mut self, view: &PodView, run: Option<u64>, now: Instant) {
        let is_running = view.state() == RunState::Running && !view.is_deleted();
        let (Some(sidecar), true) = (view.started_sidecar(), is_running) else {
            return self.remove(view);
        };
        let uid = view.pod.uid().unwrap_or_default();
        if let Some(visited) = self.by_uid.get_mut(&uid) {
            visited.is_listed = true;
            return;
        }
        let pod = RunningPod {
            uid: uid.clone(),
            place: PodPlace::of(view),
            sidecar: sidecar.name.clone(),
        };
        let visited = VisitedPod {
            pod: pod.into(),
            run,
            is_printing: None,
            warned_of: Vec::new(),
            is_listed: true,
        };
        self.by_uid.insert(uid.clone(), visited);
        self.add_turn(uid, now + FIRST_VISIT_AFTER);
    }

    pub fn remove(&mut self, view: &PodView) {
        self.by_uid.remove(view.pod.metadata.uid.as_deref().unwrap_or_default());
    }

    /// The pod that has been due for longest, which also gets its next turn.
    pub fn next_due(&mut self, now: Instant) -> Option<Arc<RunningPod>> {
        while let Some((_, uid)) = self.turns.pop_front_if(|(due, _)| *due <= now) {
            if let Some(pod) = self.by_uid.get(&uid).map(|visited| visited.pod.clone()) {
                self.add_turn(uid, now + VISIT_INTERVAL);
                return Some(pod);
            }
        }
        None
    }

    /// Takes what a pod's log has shown, and gives the findings that should now get their Events.
    pub fn new_warnings(&mut self, uid: &str, summary: Option<&Summary>) -> Vec<LocatedFinding> {
        let Some(visited) = self.by_uid.get_mut(uid) else { return Vec::new() };
        visited.is_printing = Some(summary.is_some_and(Summary::is_printing));
        let Some(summary) = summary else { return Vec::new() };
        let name = visited.pod.place.pod.name.as_deref().unwrap_or_default();
        let mut findings: Vec<_> = LocatedFinding::live_warnings(name, summary).collect();
        findings.retain(|finding| !visited.warned_of.contains(&finding.code));

        let run = visited.run;
        if !findings.is_empty() && !summary.reports_training() && self.may_have_printing_pod(run) {
            findings.retain(|finding| finding.code != FindingCode::Stalled);
        }
        if let Some(visited) = self.by_uid.get_mut(uid) {
            visited.warned_of.extend(findings.iter().map(|finding| finding.code.clone()));
        }
        findings
    }

    fn may_have_printing_pod(&self, run: Option<u64>) -> bool {
        let mut of_run = self.by_uid.values().filter(|it| run.is_some() && it.run == run);
        of_run.any(|visited| visited.is_printing != Some(false))
    }

    fn add_turn(&mut self, uid: String, due: Instant) {
        let place = self.turns.partition_point(|(other, _)| *other <= due);
        self.turns.insert(place, (due, uid));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn view(name: &str, phase: &str) -> PodView {
        let sidecar = json!({"name": "sidecar", "command": ["/usr/local/bin/trialtap"]});
        let started = json!({"name": "sidecar", "containerID": "c"});
        let pod = json!({
            "metadata": {"name": name, "uid": name},
            "spec": {"containers": [], "initContainers": [sidecar]},
            "status": {"phase": phase, "initContainerStatuses": [started]},
        });
        PodView::new(serde_json::from_value(pod).unwrap())
    }

    fn warned(pods: &mut RunningPods, uid: &str, codes: &[&str]) -> Vec<String> {
        let findings: Vec<Value> =
            codes.iter().map(|it| json!({"code": it, "message": ""})).collect();
        let summary = json!({
            "version": 1, "outcome": "running", "attempt": 1, "metrics": {}, "findings": findings,
            "last_output_at": "2026-01-01T00:00:00Z",
        });
        let findings = pods.new_warnings(uid, Some(&serde_json::from_value(summary).unwrap()));
        findings.iter().map(|finding| finding.code.to_string()).collect()
    }

    fn all_due(pods: &mut RunningPods, now: Instant) -> Vec<String> {
        std::iter::from_fn(|| pods.next_due(now)).map(|pod| pod.uid.clone()).collect()
    }

    #[test]
    fn each_running_pod_has_one_turn_in_each_interval_until_it_ends_or_goes() {
        let (mut pods, start) = (RunningPods::default(), Instant::now());
        for (name, phase) in [
            ("a", "Running"),
            ("b", "Running"),
            ("a", "Running"),
            ("c", "Running"),
            ("d", "Pending"),
        ] {
            pods.update(&view(name, phase), None, start);
        }
        let first = start + FIRST_VISIT_AFTER;
        let just_before = |time: Instant| time - Duration::from_millis(1);
        assert!(all_due(&mut pods, just_before(first)).is_empty());
        assert_eq!(all_due(&mut pods, first), ["a", "b", "c"]);
        assert!(all_due(&mut pods, just_before(first + VISIT_INTERVAL)).is_empty());

        pods.update(&view("a", "Succeeded"), None, first);
        pods.begin_listing();
        pods.update(&view("c", "Running"), None, first);
        pods.end_listing();
        assert_eq!(all_due(&mut pods, first + VISIT_INTERVAL), ["c"]);
    }

    #[test]
    fn a_warning_is_given_once_and_a_silent_ranks_only_when_its_whole_job_is_silent() {
        let mut pods = RunningPods::default();
        for (name, run) in
            [("rank0", Some(1)), ("rank1", Some(1)), ("other", Some(2)), ("bare", None)]
        {
            pods.update(&view(name, "Running"), run, Instant::now());
        }
        assert_eq!(warned(&mut pods, "bare", &["Stalled", "SeriesMixed"]), ["Stalled"]);
        assert_eq!(warned(&mut pods, "bare", &["Stalled", "Diverged"]), ["Diverged"]);

        assert!(warned(&mut pods, "rank1", &["Stalled"]).is_empty(), "rank 0 is yet to be read");
        assert!(warned(&mut pods, "rank0", &[]).is_empty());
        assert!(warned(&mut pods, "rank1", &["Stalled"]).is_empty(), "rank 0 prints");
        assert_eq!(warned(&mut pods, "rank0", &["Stalled"]), ["Stalled"]);
        assert_eq!(warned(&mut pods, "rank1", &["Stalled"]), ["Stalled"]);
    }
}
