//! Why an attempt failed, or where it hangs.
//!
//! The collector makes a [`Diagnosis`] from the output, the launcher's measurements and the stacks,
//! and puts it in the summary. Every place that tells of the failure words it with
//! [`Diagnosis::explain`], so they all say the same.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::stacks::{self, StackGroup};
use crate::text::size;

pub const SHM_PATH: &str = "/dev/shm";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    GpuMemory,
    HostMemory,
    SharedMemory,
    DiskFull,
    Hardware,
    Timeout,
    LostPeer,
    /// Any other Python exception.
    Exception,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Diagnosis {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// The rank at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// The rank that has timed out or lost its peer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub victim: Option<u32>,
    /// The line of output that shows the cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
    /// The user's own code in the traceback, such as `next_batch, train.py:34`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
    /// The signal that ended the rank at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<u8>,
    /// The code with which the rank at fault has exited, having printed no error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<u8>,
    /// /dev/shm, or the disk that was measured to be full.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<Volume>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stacks: Vec<StackGroup>,
    /// When the error was printed. With none, when the command was told to end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// The run is in no pod, so advice names no field of one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_local: bool,
}

/// A file system as it was when the command failed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    pub path: String,
    pub size_bytes: u64,
    pub is_full: bool,
}

impl Cause {
    /// Whether it only follows from something that happened to another rank.
    pub fn is_effect(self) -> bool {
        matches!(self, Self::Timeout | Self::LostPeer)
    }
}

impl Diagnosis {
    pub fn of_cause(cause: Cause) -> Self {
        Self { cause: Some(cause), ..Self::default() }
    }

    /// Of several ranks' errors, one of the lowest class is the cause, and time only breaks a tie.
    pub fn class(&self) -> u8 {
        match self.cause {
            Some(Cause::HostMemory) => 0,
            Some(Cause::GpuMemory | Cause::SharedMemory | Cause::DiskFull | Cause::Hardware) => 1,
            Some(Cause::Exception) => 2,
            _ if self.signal.or(self.exit_code).is_some() => 3,
            // A rank that times out exits, and the others then lose it.
            Some(Cause::Timeout) => 4,
            Some(Cause::LostPeer) => 5,
            None => 6,
        }
    }

    /// Whether it shows what went wrong in its own pod, and not only that something did somewhere.
    pub fn names_own_fault(&self) -> bool {
        self.signal.or(self.exit_code).is_some()
            || self.cause.is_some_and(|cause| !cause.is_effect())
    }

    /// Whether its stacks are those of a hang. A rank that has lost its peer may have been healthy,
    /// so its stacks only help to tell of another pod's timeout.
    pub fn has_hung(&self) -> bool {
        self.cause != Some(Cause::LostPeer)
    }

    /// Adds the stacks of more processes. Unless an error has shown the culprit, they choose it.
    pub fn add_stacks(&mut self, more: impl IntoIterator<Item = StackGroup>) {
        if self.names_own_fault() {
            return;
        }
        self.stacks = stacks::grouped(self.stacks.drain(..).chain(more));
        let has_frames = |group: &StackGroup| !group.ranks.is_empty() && group.process.is_none();
        if self.has_hung() && self.stacks.iter().any(has_frames) {
            self.rank = stacks::odd_rank(&self.stacks, self.victim);
        }
    }

    /// The whole message. `effect` is what is known without a diagnosis, such as the exit code.
    pub fn explain(&self, effect: &str) -> String {
        let mut sentences = match self.lead() {
            // That the kernel has killed a process is the effect and the cause in one.
            Some(lead) if self.cause == Some(Cause::HostMemory) => {
                vec![effect.to_owned(), capitalized(&lead)]
            }
            Some(lead) => vec![lead, format!("Then {effect}")],
            None => vec![effect.to_owned()],
        };
        sentences.extend(
            (self.has_hung() && !self.stacks.is_empty())
                .then(|| capitalized(&stacks::describe(&self.stacks))),
        );
        sentences.extend(self.fix());
        sentences.join(". ")
    }

    fn lead(&self) -> Option<String> {
        let name = |rank: Option<u32>, other: &str| match rank {
            Some(rank) => format!("rank {rank}"),
            None => other.to_owned(),
        };
        let (culprit, victim) = (name(self.rank, "the program"), name(self.victim, "a rank"));
        let to_rank = self.rank.map(|rank| format!(" for rank {rank}")).unwrap_or_default();
        let what = match (self.cause, self.signal, &self.volume) {
            (Some(Cause::HostMemory), ..) => format!("the kernel killed {culprit}"),
            (_, Some(signal), _) => format!("{culprit} was ended by signal {signal}"),
            (Some(Cause::GpuMemory), ..) => format!("{culprit} ran out of GPU memory"),
            (Some(Cause::SharedMemory), _, Some(volume)) => {
                format!(
                    "{SHM_PATH}, which holds {}, is too small{to_rank}",
                    size(volume.size_bytes)
                )
            }
            (Some(Cause::SharedMemory), ..) => format!("{SHM_PATH} is too small{to_rank}"),
            (Some(Cause::DiskFull), _, Some(Volume { path, size_bytes, .. })) => format!(
                "the disk at {path}, which holds {}, was full when {culprit} wrote to it",
                size(*size_bytes)
            ),
            (Some(Cause::DiskFull), ..) => {
                format!("{culprit} wrote to a disk that was full, or over its quota")
            }
            (Some(Cause::Hardware), ..) => format!("a GPU of {culprit} has failed"),
            (Some(Cause::Exception), ..) => format!("{culprit} raised an exception"),
            (Some(Cause::Timeout), ..) if self.rank.is_some() => {
                format!("{culprit} hung, and {victim} timed out waiting for it")
            }
            (Some(Cause::Timeout), ..) => format!("{victim} timed out waiting for another"),
            (Some(Cause::LostPeer), ..) => format!("{victim} lost its connection to another"),
            (None, None, _) => format!("{culprit} exited with code {}", self.exit_code?),
        };
        let place = self.place.as_ref().filter(|_| self.names_own_fault());
        let place = place.map(|place| format!(" (in {place})")).unwrap_or_default();
        match &self.line {
            Some(line) => Some(format!("{what}{place}: `{line}`")),
            None => (self.cause != Some(Cause::HostMemory)).then_some(what),
        }
    }

    fn fix(&self) -> Option<String> {
        let choose = |in_pod, local| if self.is_local { local } else { in_pod };
        let fix = match self.cause? {
            Cause::GpuMemory => {
                "Lower the batch size and accumulate gradients, or use gradient checkpointing or \
                 a GPU with more memory"
            }
            Cause::HostMemory => choose(
                "Raise `resources.limits.memory`, or use fewer data loader workers or smaller batches",
                "Use fewer data loader workers or smaller batches, or a machine with more memory",
            ),
            Cause::SharedMemory => choose(
                "Mount an emptyDir with `medium: Memory` at /dev/shm, or raise its `sizeLimit`, or \
                 use fewer data loader workers",
                "Make it larger, as with Docker's `--shm-size`, or use fewer data loader workers",
            ),
            Cause::DiskFull => {
                "Make room there, keep fewer checkpoints, or write to a larger volume"
            }
            Cause::Hardware => choose(
                "Run it again on another node, and have this one checked",
                "Run it again on another GPU, and have this one checked",
            ),
            Cause::Exception => return None,
            Cause::Timeout | Cause::LostPeer if self.signal.is_some() => return None,
            Cause::Timeout if self.rank.is_some() => {
                "Mend what holds that rank up, or if it is only slow, raise the `timeout` of \
                 `init_process_group`"
            }
            Cause::Timeout | Cause::LostPeer => {
                "That is only an effect: look for a rank that failed or hung before, or for a fault \
                 in the network"
            }
        };
        Some(fix.to_owned())
    }
}

fn capitalized(text: &str) -> String {
    let mut text = text.to_owned();
    text.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
    text
}
