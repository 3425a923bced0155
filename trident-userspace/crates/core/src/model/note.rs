//! What limits a measurement, told to the user.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use strum::{AsRefStr, Display, EnumString};

/// A note whose text holds a changing number must not pile up for months.
const MAX_NOTES_PER_CODE: usize = 16;

/// One line that tells the user what limits the measurement, and the remedy if there is one.
///
/// The sentence is made where the cause is known and is kept as text, since a recording's `notes`
/// view promises it to any SQLite client.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Note {
    pub code: NoteCode,
    pub text: String,
}

impl Note {
    pub fn new(code: NoteCode, text: impl Into<String>) -> Self {
        Self { code, text: text.into() }
    }

    /// Appends a copy to `notes`, unless that has this note already or too many with its code.
    pub(crate) fn add_to(&self, notes: &mut Vec<Self>) {
        let alike = notes.iter().filter(|known| known.code == self.code).count();
        if alike < MAX_NOTES_PER_CODE && !notes.contains(self) {
            notes.push(self.clone());
        }
    }
}

/// A note's key for scripts, which see it in snake case: `no_pmu`. These names are promised.
#[derive(
    Clone, Debug, PartialEq, Eq, Hash, AsRefStr, Display, EnumString, Serialize, Deserialize,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum NoteCode {
    AssumedCpu,
    AssumedInterval,
    AssumedStart,
    CallPathsInGap,
    CallPathsLeftOut,
    CgroupOverflow,
    ClockStep,
    CounterReset,
    CpuHotplug,
    CpuLimit,
    CpuUncounted,
    CutShort,
    DroppedCallPaths,
    DroppedMpiCalls,
    EmptyRun,
    EventAbsent,
    FilteredEvents,
    FoldedJobs,
    FoldedTasks,
    HierarchyGuessed,
    HybridCounts,
    JobsInGap,
    KernelOnly,
    LongInterval,
    MissingColumn,
    MixedSampleEvents,
    MpiCrashed,
    MpiFolded,
    MpiLate,
    MpiLeftOut,
    MpiLost,
    MpiMissingRanks,
    MpiNoInstructions,
    MpiPollsSampled,
    MpiProbed,
    MpiSeveralRuns,
    MpiSilent,
    MpiStatic,
    MpiUnavailable,
    MpiUncounted,
    MpiUnknown,
    MpiUnknownPeers,
    MpiUnknownRequests,
    MpiUnknownSizes,
    Multiplexed,
    NoControl,
    NoMpi,
    NoPmu,
    NoUncore,
    NoWaitPaths,
    OneRank,
    OutputDelayed,
    OutputDropped,
    Overflow,
    PartlyCounted,
    PathsLate,
    Paused,
    PidNamespace,
    PrintedMetrics,
    RecordingDelayed,
    RecordingEnded,
    RecordingGap,
    RecordingKept,
    Rehearsal,
    ReloadFailed,
    RepeatedEvents,
    RestartNeeded,
    Rounded,
    RoundedCounts,
    SharedCounters,
    SimultaneousRuns,
    SkippedColumns,
    SkippedLines,
    SummariesKept,
    SummaryDelayed,
    SummaryLost,
    SummaryRefused,
    TasksLeftOut,
    Truncated,
    UncoreRefused,
    Unfinished,
    UnknownColumn,
    UnknownCpu,
    UnknownLength,
    Unprivileged,
    WholeCpus,
    /// A code that this version does not know, from a recording that another version made.
    #[strum(default, transparent)]
    #[serde(untagged)]
    Other(String),
}

/// Codes sort by name, which is the order in which outputs list notes.
impl Ord for NoteCode {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_ref().cmp(other.as_ref())
    }
}

impl PartialOrd for NoteCode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
