//! Every number that a verdict or a phase turns on, with its source.
//!
//! - **TMA**: the `Threshold` of that node in Intel's Top-Down metrics (`skylakex_metrics.json`).
//! - **CERN**: Muralidharan and Smith, "Trident: an automated system tool for collecting and
//!   analyzing performance counters", CHEP 2018. It gives ways of reading, and no limits.
//! - **Ours**: our judgement, with the reasoning. No study stands behind it.
//!
//! *Active time* is the time that threads ran, were ready to run, or were blocked on I/O or a lock.

/// Ours: in less time than this, a program has done little but start.
pub const MIN_SECONDS: f64 = 0.15;
/// Ours: a wait with this share of the active time is worth a remedy, which could save as much.
pub const WAIT_SHARE: f64 = 0.3;
/// Ours: a wait with this share is beyond doubt.
pub const CLEAR_WAIT_SHARE: f64 = 0.6;
/// Ours: ranks that are on a CPU for this much of their time inside MPI spin rather than sleep.
pub const SPINNING_SHARE: f64 = 0.5;
/// Ours: a wait with this share is worth a mention, even if it is not the limit.
pub const MENTIONED_SHARE: f64 = 0.1;
/// Ours: throttling counts sooner than other waits, as it has one cause and one cure.
pub const THROTTLED_SHARE: f64 = 0.1;
/// Ours: with fewer threads than this blocked on average, a job is asleep rather than held up.
pub const MIN_BLOCKED: f64 = 0.2;
/// Ours: with fewer threads than this active on average, a job mostly has nothing to do.
pub const MIN_ACTIVE: f64 = 0.5;
/// Ours: such a job is idle if it keeps fewer CPUs than this busy.
pub const IDLE_CPUS: f64 = 0.15;
/// Ours: a job that fills this much of its allocation would gain little from shorter waits.
pub const FULL_EFFICIENCY: f64 = 0.9;
/// Ours: a job is underused below this share of its allocation...
pub const LOW_EFFICIENCY: f64 = 0.6;
/// ...if it leaves more CPUs than this unused. One spare CPU may be the other thread of its core.
pub const SPARE_CPUS: f64 = 1.5;
/// Ours, for CERN's "transfer rate against operation rate": just under the 128 KiB that Linux
/// reads ahead by default, so that any sequential reader counts as moving large requests.
pub const LARGE_REQUEST_BYTES: f64 = 100e3;
/// Ours: a thread seldom blocks more often than this for one request. If it seems to, requests
/// are missing from the count, as when a throttled cgroup's are sent on by a kernel thread.
pub const WAITS_PER_REQUEST: f64 = 4.0;

/// TMA: `Frontend_Bound`.
pub const FRONTEND_BOUND: f64 = 0.15;
/// TMA: `Bad_Speculation`.
pub const BAD_SPECULATION: f64 = 0.15;
/// TMA: `Backend_Bound`.
pub const BACKEND_BOUND: f64 = 0.2;
/// Ours: a smaller share of the core for its other hardware thread is not worth a mention.
pub const NOTABLE_SMT_CONTENTION: f64 = 0.01;
/// TMA: `Retiring`.
pub const RETIRING: f64 = 0.7;
/// TMA: `Heavy_Operations`.
pub const HEAVY_OPERATIONS: f64 = 0.1;
/// Ours: twice TMA's limit for the back end is beyond doubt.
pub const CLEAR_LOSS: f64 = 0.4;
/// Ours: if a second loss is this share of the largest, neither of them dominates.
pub const RIVAL: f64 = 0.7;
/// Ours: DRAM sustains some 80 % of its peak, and its queues grow well before that.
pub const SATURATED_MEMORY: f64 = 0.6;
/// Ours: a chain of dependent misses moves 64 bytes in 100 ns. Six times that is a stream.
pub const STREAMING_BYTES_PER_CPU_SECOND: f64 = 4e9;
/// Ours: a job with less than this share of saturated memory traffic suffers from its neighbours.
pub const OWN_TRAFFIC_SHARE: f64 = 0.33;
/// Ours, for CERN's "page misses" and "mostly empty pages".
pub const PAGE_MISS_SHARE: f64 = 0.3;
pub const PAGE_EMPTY_SHARE: f64 = 0.5;
/// Ours: this share of accesses to another socket is worth binding a job.
pub const REMOTE_MEMORY_SHARE: f64 = 0.3;
/// Ours: at 250 cycles each, so many misses in a thousand instructions outweigh the instructions.
pub const MANY_LAST_LEVEL_MISSES: f64 = 2.0;
/// Ours: likewise for mispredicted branches, at 15 to 20 cycles each.
pub const MANY_BRANCH_MISSES: f64 = 10.0;
/// Ours: CERN saw HEP-SPEC06 run from 0.2 to 3 instructions a cycle. Used only without Top-Down.
pub const HIGH_IPC: f64 = 2.5;
pub const LOW_IPC: f64 = 1.0;

/// Ours: this close to its limit, a job has little room left for cached files.
pub const MEMORY_NEAR_LIMIT: f64 = 0.9;
/// Ours: at milliseconds each on a spinning disk, so many take a good part of each second.
pub const MANY_MAJOR_FAULTS_PER_SECOND: f64 = 50.0;

/// Ours: the least change that makes a new phase. As natural logarithms, they are factors of 1.4
/// in busy CPUs, 1.3 in instructions per cycle and 4 in bytes from and to disk.
pub const CPU_STEP: f64 = 0.35;
pub const IPC_STEP: f64 = 0.25;
pub const DISK_STEP: f64 = 1.4;
/// Ours: likewise for a wait's share of the active time.
pub const WAIT_STEP: f64 = 0.3;
/// Ours: a change must stand out from the noise by a squared t-statistic of this times the
/// logarithm of the number of samples, which is twice Schwarz's penalty, plus a margin for few.
pub const PENALTY: f64 = 4.0;
pub const PENALTY_MARGIN: f64 = 10.0;
/// Ours: a phase needs this many samples or this many seconds, and this share of its job's time.
pub const PHASE_SAMPLES: u64 = 3;
pub const PHASE_SECONDS: f64 = 300.0;
pub const PHASE_SHARE: f64 = 0.005;
/// Ours: a limit that holds for less of a job's time than this is only the largest of several.
pub const CLEAR_PHASE_SHARE: f64 = 0.6;
/// Ours: more phases than this tell a reader nothing.
pub const MAX_PHASES: usize = 16;
