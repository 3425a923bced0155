//! Where in the code a job's threads ran and waited.

use std::ops::AddAssign;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::{JobId, Reading};

/// A tree of call stacks, and what was sampled at each. As a record it holds the samples since the
/// job's previous profile. Each record stands alone, and any number of them can be summed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub job: JobId,
    /// The event whose overflows took the samples: `cycles`, `cpu-clock`, or the user's choice.
    pub event: String,
    pub frames: IndexSet<Frame>,
    /// A path's parent comes before it.
    pub paths: IndexSet<Path>,
    pub threads: IndexSet<Thread>,
    /// The samples whose call stack is exactly that path.
    pub weights: IndexMap<(PathId, ThreadId), Weight>,
}

/// Indices into a [`Profile`]'s sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameId(pub usize);
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PathId(pub usize);
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub usize);

/// One frame of a call stack. Its texts come from the job's files, and may hold any character.
///
/// A function on the stack is a `Function`, then the `Loop`s and `Inlined` calls around the
/// instruction from the outside in, then the instruction's `Line` if that is known. Every call,
/// inlined or not, thus follows the `Line` that makes it, if that is known.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frame {
    pub kind: FrameKind,
    /// Demangled. A loop or a line has the name of the function, inlined or not, that it is in.
    pub name: Arc<str>,
    /// The source file; empty if unknown.
    pub file: Arc<str>,
    /// Where a function is declared, or a loop begins; zero if unknown.
    pub line: u32,
    /// The binary's file name without the folder, or `[kernel]`; empty for a mark.
    pub module: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum FrameKind {
    Function,
    Inlined,
    Loop,
    Line,
    Kernel,
    /// A placeholder for frames that are not known. It is a root, and has a name from [`mark`].
    Mark,
}

/// The names of [`FrameKind::Mark`]s.
pub mod mark {
    /// The frames below this mark are right, but their callers could not be found.
    pub const TRUNCATED: &str = "[truncated]";
    /// Samples for which the kernel had no room.
    pub const LOST: &str = "[lost]";
    /// Samples beyond the limit on distinct paths.
    pub const OTHER_PATHS: &str = "[other paths]";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Path {
    pub parent: Option<PathId>,
    pub frame: FrameId,
}

/// A sampled thread. With `pid` zero, it stands for all the threads past the limit on threads.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thread {
    pub host: Arc<str>,
    pub pid: u32,
    pub tid: u32,
    pub comm: Arc<str>,
    /// The MPI rank of the thread's process, as the launcher set it.
    pub rank: Option<u32>,
}

/// What was sampled at one call stack. Every field but `samples` is an estimate.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Weight {
    /// Samples of a running thread, and the occurrences of the event that they stand for.
    pub samples: u64,
    pub events: u64,
    /// The time for which threads were blocked there, and ready to run without a CPU.
    pub blocked_ns: u64,
    pub run_queue_ns: u64,
    /// What the job's counters counted just before the samples. A reading's span is the CPU time
    /// that the samples stand for, and its counted time is the part in which its group was running.
    pub readings: Vec<Reading>,
}

impl AddAssign<&Self> for Weight {
    fn add_assign(&mut self, other: &Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.events = self.events.saturating_add(other.events);
        self.blocked_ns = self.blocked_ns.saturating_add(other.blocked_ns);
        self.run_queue_ns = self.run_queue_ns.saturating_add(other.run_queue_ns);
        for reading in &other.readings {
            reading.add_to(&mut self.readings);
        }
    }
}

/// Divides a job's exact CPU time among its call stacks, in proportion to the sampled events.
#[derive(Clone, Copy)]
pub struct CpuTime {
    seconds: f64,
    events: f64,
}

impl CpuTime {
    /// The seconds that `weight` stands for.
    pub fn of(self, weight: &Weight) -> f64 {
        self.seconds * weight.events as f64 / self.events.max(1.0)
    }
}

impl FrameKind {
    pub const ALL: [Self; 6] =
        [Self::Function, Self::Inlined, Self::Loop, Self::Line, Self::Kernel, Self::Mark];

    /// The name in JSON and SQL.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl Frame {
    /// A frame whose source is unknown.
    pub fn named(kind: FrameKind, name: &str, module: Arc<str>) -> Self {
        Self { kind, name: name.into(), file: Arc::default(), line: 0, module }
    }

    pub fn mark(name: &str) -> Self {
        Self::named(FrameKind::Mark, name, Arc::default())
    }

    /// What users see: `solve`, `loop at solver.c:42`, `solver.c:44`.
    pub fn label(&self) -> String {
        let file = self.file.rsplit('/').next().unwrap_or_default();
        match self.kind {
            FrameKind::Loop if self.line == 0 => format!("loop in {}", self.name),
            FrameKind::Loop => format!("loop at {file}:{}", self.line),
            FrameKind::Line => format!("{file}:{}", self.line),
            _ => self.name.to_string(),
        }
    }
}

impl Profile {
    /// Whether `event` is proportional to CPU time, so that a call stack's share of the samples is
    /// its share of the time.
    pub fn measures_time(event: &str) -> bool {
        matches!(event, "cycles" | "cpu-cycles" | "ref-cycles" | "cpu-clock" | "task-clock")
    }

    /// Only valid for a profile whose event [measures time](Self::measures_time).
    pub fn share_out(&self, seconds: f64) -> CpuTime {
        CpuTime { seconds, events: self.weights.values().map(|weight| weight.events as f64).sum() }
    }

    /// Finds or adds the path that consists of `parent` followed by `frame`.
    pub fn path(&mut self, parent: Option<PathId>, frame: &Frame) -> PathId {
        let known = self.frames.get_index_of(frame);
        let frame = FrameId(known.unwrap_or_else(|| self.frames.insert_full(frame.clone()).0));
        PathId(self.paths.insert_full(Path { parent, frame }).0)
    }

    pub fn charge(&mut self, path: PathId, thread: &Thread, weight: &Weight) {
        let known = self.threads.get_index_of(thread);
        let thread = ThreadId(known.unwrap_or_else(|| self.threads.insert_full(thread.clone()).0));
        *self.weights.entry((path, thread)).or_default() += weight;
    }

    /// The frames of a path, from its end to its root.
    #[cfg(any(test, feature = "testing"))]
    pub fn upwards(&self, path: PathId) -> impl Iterator<Item = &Frame> {
        std::iter::successors(Some(path), |path| self.paths[path.0].parent)
            .map(|path| &self.frames[self.paths[path.0].frame.0])
    }
}
