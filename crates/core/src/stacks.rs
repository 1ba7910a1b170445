//! Where a command's processes stand while it is silent. Equal stacks form one [`StackGroup`], and
//! the odd one comes first, since the others as a rule only wait for it.

use serde::{Deserialize, Serialize};

const MAX_GROUPS: usize = 16;
/// A sentence tells of so many groups, and counts the others.
const MAX_DESCRIBED: usize = 4;
/// A function with one of these in its name returns only once the other ranks have called it too.
const COLLECTIVES: [&str; 12] = [
    "all_reduce",
    "allreduce",
    "all_gather",
    "allgather",
    "all_to_all",
    "reduce_scatter",
    "broadcast",
    "barrier",
    "init_process_group",
    "wait_for_everyone",
    "synchronize",
    // DistributedDataParallel and FSDP exchange the gradients there.
    "backward",
];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StackGroup {
    /// In rising order. Those of workers and threads are the ranks that they belong to.
    pub ranks: Vec<u32>,
    pub role: Role,
    /// How many processes or threads have this stack.
    pub count: usize,
    /// The innermost is first.
    pub frames: Vec<Frame>,
    /// In place of frames, for a process whose stack could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<ProcessState>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The main thread of a rank, or of a program that has no ranks.
    #[default]
    Main,
    /// A process that one of those has started, such as a data loader's.
    Worker,
    Thread,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub function: String,
    pub file: String,
    pub line: u32,
    /// It is of an installed package, or of Python itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub library: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ProcessState {
    pub program: String,
    /// Such as `sleeping in pipe_read`.
    pub state: String,
    /// Why there are no frames.
    pub reason: String,
}

/// Whether the Python file at this path is not the user's own code.
pub fn is_library(path: &str) -> bool {
    let is_entry_point = path.contains("/bin/") && !path.ends_with(".py");
    let marks = ["site-packages/", "dist-packages/", "/lib/python", "/lib64/python", "<frozen "];
    is_entry_point || marks.iter().any(|mark| path.contains(mark))
}

/// Merges equal stacks, and puts the odd one first.
pub fn grouped(stacks: impl IntoIterator<Item = StackGroup>) -> Vec<StackGroup> {
    let mut groups: Vec<StackGroup> = Vec::new();
    for stack in stacks {
        let is_equal = |it: &&mut StackGroup| {
            (it.role, &it.frames, &it.process) == (stack.role, &stack.frames, &stack.process)
        };
        match groups.iter_mut().find(is_equal) {
            Some(group) => {
                group.count += stack.count;
                group.ranks.extend(stack.ranks);
                group.ranks.sort_unstable();
                group.ranks.dedup();
            }
            None => groups.push(stack),
        }
    }
    groups.sort_by_key(|it| {
        (it.role, it.count, it.collective().is_some(), it.ranks.first().copied())
    });
    groups.truncate(MAX_GROUPS);
    groups
}

/// The one rank that the others wait for. `victim` is a rank that is known to have waited.
pub fn odd_rank(groups: &[StackGroup], victim: Option<u32>) -> Option<u32> {
    let has_ranks = |it: &&StackGroup| it.role == Role::Main && !it.ranks.is_empty();
    let groups: Vec<_> = groups.iter().filter(has_ranks).collect();
    let has_waited = |it: &StackGroup| victim.is_some_and(|rank| it.ranks.contains(&rank));
    let waits = |it: &StackGroup| it.collective().is_some() || has_waited(it);
    let is_odd = |group: &&&StackGroup| {
        let mut others = groups.iter().filter(|other| other.ranks != group.ranks);
        let is_outvoted_by = |other: &&StackGroup| match waits(group) {
            true => waits(other) && other.ranks.len() > 1,
            false => waits(other) || other.ranks.len() > 1,
        };
        group.ranks.len() == 1 && !has_waited(group) && others.all(is_outvoted_by)
    };
    let has_company = groups.len() > 1 || victim.is_some();
    let mut odd = groups.iter().filter(|_| has_company).filter(is_odd);
    let only = odd.next().filter(|_| odd.next().is_none())?;
    // A rank that waits too, with nothing to compare it to, is as likely a victim.
    (groups.len() > 1 || !waits(only)).then(|| only.ranks[0])
}

/// Such as `rank 3 is in next_batch, data.py:41; 7 ranks wait in all_reduce`.
pub fn describe(groups: &[StackGroup]) -> String {
    let (mut parts, mut last_reason) = (Vec::new(), None);
    for group in groups.iter().take(MAX_DESCRIBED) {
        let reason = group.process.as_ref().map(|process| &process.reason);
        let new_reason = reason.filter(|_| std::mem::replace(&mut last_reason, reason) != reason);
        let why = new_reason.map(|reason| format!(" (no stack, since {reason})"));
        parts.push(group.describe() + &why.unwrap_or_default());
    }
    let others: usize = groups.iter().skip(MAX_DESCRIBED).map(|group| group.count).sum();
    parts.extend((others > 0).then(|| format!("and {others} more elsewhere")));
    parts.join("; ")
}

impl StackGroup {
    /// Keeps the frames that its description needs, and beside them at most `count` of the innermost
    /// and as many of the user's own. False if there was nothing to remove.
    pub fn shorten(&mut self, count: usize) -> bool {
        let (before, collective) = (self.frames.len(), self.collective().cloned());
        let (mut seen, mut own) = (0, 0);
        self.frames.retain(|frame| {
            (seen, own) = (seen + 1, own + usize::from(!frame.library));
            seen <= count || (!frame.library && own <= count) || Some(frame) == collective.as_ref()
        });
        self.frames.len() < before
    }

    /// The outermost collective that the user's innermost code has called, or is itself.
    fn collective(&self) -> Option<&Frame> {
        let own = self.frames.iter().position(|frame| !frame.library);
        let called = &self.frames[..own.map_or(self.frames.len(), |own| own + 1)];
        called.iter().rev().find(|it| COLLECTIVES.iter().any(|name| it.function.contains(name)))
    }

    /// Such as `rank 3`, `7 ranks` or `2 workers of rank 0`.
    pub fn who(&self) -> String {
        let ranks = match self.ranks[..] {
            [] => None,
            [rank] => Some(format!("rank {rank}")),
            [first, second] => Some(format!("ranks {first} and {second}")),
            _ => Some(format!("{} ranks", self.ranks.len())),
        };
        let noun = match (self.role, &self.process, &ranks) {
            (Role::Main, _, Some(ranks)) => return ranks.clone(),
            (_, Some(process), _) => &format!("`{}` process", process.program),
            (Role::Main, None, None) if self.count == 1 => return "the program".to_owned(),
            (Role::Main, ..) => "Python process",
            (Role::Worker, ..) => "worker",
            (Role::Thread, ..) => "thread",
        };
        let owner = ranks.map(|ranks| format!(" of {ranks}")).unwrap_or_default();
        match self.count {
            1 => format!("a {noun}{owner}"),
            count if noun.ends_with('s') => format!("{count} {noun}es{owner}"),
            count => format!("{count} {noun}s{owner}"),
        }
    }

    fn describe(&self) -> String {
        let is_by_rank = self.role == Role::Main && !self.ranks.is_empty();
        let is_one = if is_by_rank { self.ranks.len() == 1 } else { self.count == 1 };
        let (who, (is, waits)) =
            (self.who(), if is_one { ("is", "waits") } else { ("are", "wait") });
        if let Some(ProcessState { state, .. }) = &self.process {
            return format!("{who} {is} {state}");
        }
        if let Some(collective) = self.collective().filter(|_| is_by_rank) {
            let method = collective.function.rsplit('.').next().unwrap_or_default();
            return format!("{who} {waits} in {method}");
        }
        let own = self.frames.iter().find(|frame| !frame.library);
        match (own, self.frames.first()) {
            (Some(own), Some(inner)) if inner.library => {
                format!("{who} {is} in {own}, inside {inner}")
            }
            (_, Some(inner)) => format!("{who} {is} in {inner}"),
            (_, None) => format!("{who} {is} in no Python code"),
        }
    }
}

impl std::fmt::Display for Frame {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}, {}:{}", self.function, self.file, self.line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One rank in each of these functions.
    fn ranks_in(functions: &[&str]) -> Vec<StackGroup> {
        grouped(functions.iter().zip(0..).map(|(function, rank)| {
            let (function, file) = (function.to_string(), "data.py".to_owned());
            let frames = vec![Frame { function, file, line: 41, library: false }];
            StackGroup { ranks: vec![rank], count: 1, frames, ..StackGroup::default() }
        }))
    }

    #[test]
    fn equal_stacks_are_one_group_and_the_odd_one_is_first() {
        let mut functions = ["all_reduce"; 8];
        functions[3] = "next_batch";
        assert_eq!(
            describe(&ranks_in(&functions)),
            "rank 3 is in next_batch, data.py:41; 7 ranks wait in all_reduce"
        );
    }

    #[test]
    fn a_rank_is_at_fault_only_where_the_stacks_leave_no_doubt() {
        for (functions, victim, odd) in [
            (&["backward", "load"][..], None, Some(1)),
            (&["item", "load", "item"], None, Some(1)),
            (&["barrier", "all_reduce", "all_reduce"], None, Some(0)),
            (&["item", "load"], Some(0), Some(1)),
            (&["load"], Some(1), Some(0)),
            (&["item", "load"], None, None),
            (&["barrier", "all_reduce"], None, None),
            (&["barrier", "load", "load"], None, None),
            (&["barrier", "load", "save"], None, None),
            (&["load", "load"], None, None),
            (&["load"], None, None),
            (&["load"], Some(0), None),
            (&["barrier"], Some(1), None),
        ] {
            assert_eq!(odd_rank(&ranks_in(functions), victim), odd, "{functions:?} {victim:?}");
        }
    }
}
