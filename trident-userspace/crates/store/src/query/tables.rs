//! The tables that users see. `docs/sql.md` describes them.

/// All but the metrics, `MpiPeers` and `MpiCalls` are also views of a recording, with the same columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    Runs,
    Jobs,
    Parts,
    Tasks,
    JobMetrics,
    NodeMetrics,
    JobCounters,
    PartCounters,
    NodeCounters,
    TaskCounters,
    CallPaths,
    PathFrames,
    PathCounters,
    MpiRanks,
    MpiOperations,
    MpiSizes,
    MpiPeers,
    MpiCalls,
    Notes,
    Gaps,
    Markers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Integer,
    Real,
    Text,
    /// An integer, unless its event has a fractional scale.
    Amount,
}

/// A column with one of these in its name holds integers.
const INTEGER_WORDS: [&str; 4] = ["calls", "messages", "bytes", "instructions"];

impl Table {
    pub const ALL: [Self; 21] = [
        Self::Runs,
        Self::Jobs,
        Self::Parts,
        Self::Tasks,
        Self::JobMetrics,
        Self::NodeMetrics,
        Self::JobCounters,
        Self::PartCounters,
        Self::NodeCounters,
        Self::TaskCounters,
        Self::CallPaths,
        Self::PathFrames,
        Self::PathCounters,
        Self::MpiRanks,
        Self::MpiOperations,
        Self::MpiSizes,
        Self::MpiPeers,
        Self::MpiCalls,
        Self::Notes,
        Self::Gaps,
        Self::Markers,
    ];

    pub fn name(self) -> &'static str {
        self.definition().0
    }

    pub fn columns(self) -> impl Iterator<Item = (&'static str, Type)> {
        self.definition().1.split(' ').map(move |name| (name, self.type_of(name)))
    }

    fn definition(self) -> (&'static str, &'static str) {
        match self {
            Self::Runs => (
                "runs",
                "run_id host source start_time end_time interval_seconds finished cpu model cpus kernel",
            ),
            Self::Jobs => (
                "jobs",
                "job_id host name cgroup cpu_seconds run_id scheduler id title user uid account \
                 requested_cpus requested_memory_bytes job_start_time job_end_time",
            ),
            Self::Parts => {
                ("parts", "part_id job_id host job part cgroup cpu_seconds start_time end_time")
            }
            Self::Tasks => (
                "tasks",
                "task_id job_id host job pid tid comm cpu_seconds exited estimated bucket",
            ),
            Self::JobMetrics => {
                ("job_metrics", "job_id host job time metric value estimated seconds cpu_seconds")
            }
            Self::NodeMetrics => {
                ("node_metrics", "host time metric value estimated seconds run_id")
            }
            Self::JobCounters => {
                ("job_counters", "job_id host job time pmu group_id event value coverage kind unit")
            }
            Self::PartCounters => (
                "part_counters",
                "part_id job_id host job part time pmu group_id event value coverage kind unit",
            ),
            Self::NodeCounters => {
                ("node_counters", "host place time pmu group_id event value coverage kind unit")
            }
            Self::TaskCounters => {
                ("task_counters", "task_id job_id host job pmu group_id event value coverage")
            }
            Self::CallPaths => (
                "call_paths",
                "job_id host job pid tid comm rank path_id path function file line module whole \
                 event samples events cpu_seconds blocked_seconds run_queue_seconds",
            ),
            Self::PathFrames => {
                ("path_frames", "path_id job_id host distance kind label function file line module")
            }
            Self::PathCounters => (
                "path_counters",
                "path_id job_id host job pid tid function seconds pmu group_id event value coverage",
            ),
            Self::MpiRanks => (
                "mpi_ranks",
                "job_id host job rank pid world_size library fate since_time messages_sent \
                 bytes_sent application_instructions application_seconds mpi_seconds \
                 probe_seconds polls_sampled lost_entries untraced_calls estimated probed",
            ),
            Self::MpiOperations => (
                "mpi_operations",
                "job_id host job rank pid operation kind calls messages bytes unknown_sizes \
                 seconds instructions",
            ),
            Self::MpiSizes => (
                "mpi_sizes",
                "job_id host job rank pid operation kind min_bytes max_bytes messages bytes",
            ),
            Self::MpiPeers => {
                ("mpi_peers", "job_id host job rank pid operation kind peer messages bytes")
            }
            Self::MpiCalls => (
                "mpi_calls",
                "job_id host job rank pid tid time seconds operation peer bytes \
                 application_instructions",
            ),
            Self::Notes => ("notes", "host code text run_id"),
            Self::Gaps => ("gaps", "host start_time end_time reason run_id"),
            Self::Markers => ("markers", "host time label run_id"),
        }
    }

    fn type_of(self, column: &str) -> Type {
        match column {
            "value" if matches!(self, Self::JobMetrics | Self::NodeMetrics) => Type::Real,
            "value" => Type::Amount,
            "coverage" | "requested_cpus" => Type::Real,
            "pid" | "tid" | "uid" | "cpus" | "finished" | "exited" | "estimated" | "bucket"
            | "rank" | "line" | "whole" | "samples" | "events" | "distance" | "peer"
            | "world_size" | "unknown_sizes" | "polls_sampled" | "lost_entries" | "probed" => {
                Type::Integer
            }
            _ if column.ends_with("_id") => Type::Integer,
            _ if column.split('_').any(|word| INTEGER_WORDS.contains(&word)) => Type::Integer,
            _ if column.ends_with("time") || column.ends_with("seconds") => Type::Real,
            _ => Type::Text,
        }
    }
}
