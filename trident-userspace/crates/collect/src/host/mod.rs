//! What this machine has: CPUs, PMUs, cgroups, BTF and privileges.

pub mod btf;
pub mod cgroup;
pub mod cpu_id;
pub mod environment;
pub mod machine;
pub mod pcie;
pub mod perf;
pub mod pid_namespace;
pub mod pmu;
pub mod privileges;
pub mod probe;
pub mod sysfs;
pub mod topology;
pub mod tracefs;

pub use machine::Machine;
