//! What this machine is.

pub mod btf;
pub mod cgroup;
pub mod cpu_id;
pub mod environment;
pub mod machine;
pub mod own_proc;
pub mod perf;
pub mod pmu;
pub mod privileges;
pub mod probe;
pub mod stacks;
pub mod sysfs;
pub mod topology;
pub mod tracefs;

pub use machine::Machine;
