//! The tables that users see. `docs/sql.md` describes them.

/// Declares each table once: its variant, its name in SQL and its columns.
macro_rules! tables {
    ($($table:ident $name:literal $columns:literal)+) => {
        /// A recording has each table as a view with the same columns, except for the tables of
        /// metrics, `MpiPeers` and `MpiCalls`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Table { $($table),+ }

        impl Table {
            pub const ALL: [Self; [$($name),+].len()] = [$(Self::$table),+];

            fn definition(self) -> (&'static str, &'static str) {
                match self { $(Self::$table => ($name, $columns)),+ }
            }
        }
    };
}

tables! {
    Runs "runs"
        "run_id host source start_time end_time interval_seconds finished cpu model cpus kernel"
    Jobs "jobs"
        "job_id host name cgroup cpu_seconds run_id scheduler id title user uid account \
         requested_cpus requested_memory_bytes job_start_time job_end_time"
    Parts "parts" "part_id job_id host job part cgroup cpu_seconds start_time end_time"
    Tasks "tasks" "task_id job_id host job pid tid comm cpu_seconds exited estimated bucket"
    JobMetrics "job_metrics" "job_id host job time metric value estimated seconds cpu_seconds"
    NodeMetrics "node_metrics" "host time metric value estimated seconds run_id"
    JobCounters "job_counters" "job_id host job time pmu group_id event value coverage kind unit"
    PartCounters "part_counters"
        "part_id job_id host job part time pmu group_id event value coverage kind unit"
    NodeCounters "node_counters" "host place time pmu group_id event value coverage kind unit"
    TaskCounters "task_counters" "task_id job_id host job pmu group_id event value coverage"
    CallPaths "call_paths"
        "job_id host job pid tid comm rank path_id path function file line module whole event \
         samples events cpu_seconds blocked_seconds run_queue_seconds"
    PathFrames "path_frames" "path_id job_id host distance kind label function file line module"
    PathCounters "path_counters"
        "path_id job_id host job pid tid function seconds pmu group_id event value coverage"
    MpiRanks "mpi_ranks"
        "job_id host job rank pid world_size library fate since_time messages_sent bytes_sent \
         application_instructions application_seconds mpi_seconds probe_seconds polls_sampled \
         lost_entries untraced_calls estimated probed"
    MpiOperations "mpi_operations"
        "job_id host job rank pid operation kind calls messages bytes unknown_sizes seconds \
         instructions"
    MpiSizes "mpi_sizes"
        "job_id host job rank pid operation kind min_bytes max_bytes messages bytes"
    MpiPeers "mpi_peers" "job_id host job rank pid operation kind peer messages bytes"
    MpiCalls "mpi_calls"
        "job_id host job rank pid tid time seconds operation peer bytes application_instructions"
    Notes "notes" "host code text run_id"
    Gaps "gaps" "host start_time end_time reason run_id"
    Markers "markers" "host time label run_id"
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Integer,
    Real,
    Text,
    /// An integer, unless the event has a fractional scale.
    Amount,
}

/// A column with one of these words in its name holds integers.
const INTEGER_WORDS: [&str; 4] = ["calls", "messages", "bytes", "instructions"];

impl Table {
    pub fn name(self) -> &'static str {
        self.definition().0
    }

    pub fn columns(self) -> impl Iterator<Item = (&'static str, Type)> {
        self.definition().1.split(' ').map(move |name| (name, self.type_of(name)))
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
