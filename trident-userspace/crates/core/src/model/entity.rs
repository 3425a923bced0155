//! The things that counts are charged to.

use std::fmt;
use std::ops::RangeInclusive;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Unique within a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

impl JobId {
    /// The keys of this job's parts, in a map that is keyed by the job and then the part.
    pub(crate) fn parts(self) -> RangeInclusive<(Self, Self)> {
        (self, Self(0))..=(self, Self(u64::MAX))
    }
}

/// Unique within a run, unlike a tid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(pub u64);

/// A job, or a part of one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    pub id: JobId,
    /// The cgroup's last component, a name made from the scheduler's id, or one of `command`,
    /// `pid-N`, `all` and `other`. The name can change when the scheduler's id becomes known.
    pub name: String,
    /// The path within its hierarchy, as in `/proc/PID/cgroup`.
    pub cgroup: Option<String>,
    /// Set for a part: a step, a container or a payload. A part's counts are also included in its
    /// job's. Tasks belong to the job, as do the counts that are in no part.
    pub part_of: Option<JobId>,
    /// Set if the job began during the run.
    pub start: Option<Timestamp>,
    /// Set in the job's last announcement. No later record names the job, its parts or its tasks.
    pub end: Option<Timestamp>,
    pub batch: Option<Box<Batch>>,
}

/// A batch system or container engine. Outputs name it in lower case, and sort by that name.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::IntoStaticStr,
    Serialize,
    Deserialize,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum Scheduler {
    Docker,
    Htcondor,
    Kubernetes,
    Podman,
    /// A scheduler that a site's own pattern recognises.
    #[default]
    Site,
    Slurm,
}

/// What a batch system or container engine says of a job. The job itself can influence every field
/// but `uid` and `gid`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Batch {
    pub scheduler: Scheduler,
    /// The scheduler's id, if it is known: the same on each of the job's hosts.
    pub id: Option<String>,
    /// The name that the user gave the job.
    pub title: Option<String>,
    pub user: Option<String>,
    pub account: Option<String>,
    /// The user who may read the job's results, as the kernel reports it. `None` is root.
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    /// The resources that the job requested on this host.
    pub cpus: Option<f64>,
    pub memory_bytes: Option<u64>,
}

/// A thread while it is in one job, or a bucket that stands in for several threads.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub id: TaskId,
    pub job: JobId,
    pub kind: TaskKind,
    /// Zero for a bucket.
    pub pid: u32,
    pub tid: u32,
    /// When the process began, in nanoseconds since boot. With `pid`, this identifies the process.
    pub process_start: u64,
    /// The thread's latest name. The job chooses it, so it may hold any character.
    pub comm: String,
    /// The name of the process's main thread when this thread was first seen.
    pub process_comm: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskKind {
    Thread,
    /// Holds counts that belong to the job but to no listed thread. Its `comm` says why, in
    /// brackets: `[overflow]`.
    Bucket,
}

/// The part of the node that a reading describes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// The node as a whole.
    Node,
    Socket(u32),
    /// One PCIe root complex.
    #[serde(rename = "stack")]
    PcieStack {
        socket: u32,
        stack: u32,
    },
    /// Such as the `disk` named `sda`, or the `gpu` named `0`.
    Device {
        kind: String,
        name: String,
    },
}

/// As SQL and CSV name it: `node`, `socket0`, `socket0:stack1`, `disk:sda`.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node => f.write_str("node"),
            Self::Socket(socket) => write!(f, "socket{socket}"),
            Self::PcieStack { socket, stack } => write!(f, "socket{socket}:stack{stack}"),
            Self::Device { kind, name } => write!(f, "{kind}:{name}"),
        }
    }
}
