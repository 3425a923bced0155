//! What this machine is.

mod acl;
pub mod btf;
pub mod caller;
pub mod cgroup;
pub mod cpu_id;
pub mod destination;
pub mod environment;
pub mod machine;
pub mod outfile;
pub mod own_proc;
pub mod perf;
pub mod pmu;
pub mod privileges;
pub mod probe;
pub mod rights;
pub mod root;
pub mod stacks;
pub mod sysfs;
pub mod topology;
pub mod tracefs;

pub use machine::Machine;
