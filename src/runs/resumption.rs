//! Tells which saved pods took over from each other, so that a run that was resumed is one run.

use std::collections::HashMap;

use trialtap_core::finding::FindingCode;
use trialtap_core::provenance::Parameters;
use trialtap_core::summary::{Outcome, Summary};

/// Groups the positions of these summaries into runs, each with its pods oldest first. The runs
/// are in the order of their first positions.
pub(super) fn chains(summaries: &[&Summary]) -> Vec<Vec<usize>> {
    let mut oldest_first: Vec<usize> = (0..summaries.len()).collect();
    oldest_first.sort_by_key(|&at| summaries[at].started);

    let mut chains = Vec::new();
    let mut by_job_and_index: HashMap<_, Vec<Vec<usize>>> = HashMap::new();
    for at in oldest_first {
        let saved = summaries[at].saved.as_ref();
        let Some((job, index)) = saved.and_then(|it| Some((it.job_uid.as_ref()?, &it.index)))
        else {
            chains.push(vec![at]);
            continue;
        };
        let of_job = by_job_and_index.entry((job, index)).or_default();
        // A Job with no indexes may run several pods side by side, and each is a run of its own.
        let is_continued = |chain: &&mut Vec<usize>| {
            let last = summaries[chain[chain.len() - 1]];
            index.is_some() || takes_over(summaries[at], last)
        };
        match of_job.iter_mut().find(is_continued) {
            Some(chain) => chain.push(at),
            None => of_job.push(vec![at]),
        }
    }
    chains.extend(by_job_and_index.into_values().flatten());
    chains.sort_by_key(|chain| chain.iter().min().copied());
    chains
}

/// Whether a later attempt with these `parameters` goes on with the work of `earlier`, so that the
/// values of both count. After a crash on a person's own machine, the program was likely changed.
pub(super) fn is_resumed_by(earlier: &Summary, parameters: &Parameters) -> bool {
    let crashed_locally = earlier.outcome == Outcome::Failed && earlier.saved.is_none();
    let is_cut_short =
        was_interrupted(earlier) || !(earlier.outcome.has_result() || crashed_locally);
    is_cut_short && earlier.parameters.agree_with(parameters)
}

fn was_interrupted(summary: &Summary) -> bool {
    summary.has_finding(FindingCode::Interrupted)
        || summary.saved.as_ref().is_some_and(|saved| saved.interrupted.is_some())
}

fn takes_over(later: &Summary, earlier: &Summary) -> bool {
    let interrupted = earlier.saved.as_ref().and_then(|saved| saved.interrupted);
    let cut_off = interrupted.or(earlier.ended);
    is_resumed_by(earlier, &later.parameters) && cut_off.is_some() && later.started >= cut_off
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A saved pod that ran between these two seconds.
    fn pod(job: &str, index: Option<&str>, outcome: &str, [from, to]: [u32; 2]) -> Summary {
        let time = |second: u32| format!("2026-01-01T00:00:{second:02}Z");
        let saved = json!({"pod": "p", "job_uid": job, "index": index, "updated": time(to)});
        let summary = json!({
            "version": 1, "outcome": outcome, "attempt": 1, "metrics": {}, "saved": saved,
            "started": time(from), "ended": time(to),
        });
        serde_json::from_value(summary).unwrap()
    }

    fn chains_of(pods: &[Summary]) -> Vec<Vec<usize>> {
        chains(&pods.iter().collect::<Vec<_>>())
    }

    #[test]
    fn the_pods_of_one_index_are_one_run_oldest_first() {
        let pods = [
            pod("j", Some("0"), "succeeded", [5, 9]),
            pod("j", Some("1"), "succeeded", [0, 9]),
            pod("j", Some("0"), "failed", [0, 6]),
            pod("again", Some("0"), "succeeded", [20, 29]),
        ];
        assert_eq!(chains_of(&pods), [vec![2, 0], vec![1], vec![3]]);
    }

    #[test]
    fn with_no_index_a_pod_continues_only_one_that_was_cut_off_before_it_began() {
        let mut evicted = pod("j", None, "succeeded", [0, 20]);
        evicted.saved.as_mut().unwrap().interrupted = "2026-01-01T00:00:05Z".parse().ok();
        let pods = [
            evicted,
            pod("j", None, "succeeded", [1, 9]),
            pod("j", None, "succeeded", [10, 30]),
            pod("j", None, "succeeded", [40, 50]),
        ];
        assert_eq!(chains_of(&pods), [vec![0, 2], vec![1], vec![3]]);

        let mut queue = [pod("j", None, "failed", [0, 5]), pod("j", None, "succeeded", [9, 20])];
        queue[0].parameters.set("lr", "0.3");
        queue[1].parameters.set("lr", "0.1");
        assert_eq!(chains_of(&queue), [vec![0], vec![1]]);
    }
}
