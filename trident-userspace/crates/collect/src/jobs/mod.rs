//! Which tasks form a job, and when it is over.

mod cgroups;
mod command;
mod discovery;
mod lookup;
mod patterns;
mod registry;
mod tree;

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
pub use cgroups::{Cgroups, NestedTargets};
pub use command::{Command, CommandState, LaunchError};
pub use discovery::Discovery;
pub use patterns::{JobPattern, PartPattern, Rules, is_named};
pub use registry::{Cgroup, JobRef, JobRegistry, JobReport, Thread};
pub use tree::{Children, Tree, descendants};
use trident_core::model::{Job, JobId, Note};

use crate::host::cgroup::Hierarchy;

/// What the user asked to watch.
pub enum Target {
    Cgroups(Cgroups),
    Tree(Tree),
    /// A program and its arguments, yet to be started.
    Command(Vec<OsString>),
    Node,
    /// Jobs that are found as their cgroups appear.
    Jobs(Discovery),
}

impl Target {
    /// The jobs that exist for the whole run. Each has the id of its owner in the kernel programs.
    pub fn jobs(&self) -> Vec<Job> {
        let name = match self {
            Self::Cgroups(cgroups) => return cgroups.jobs(),
            Self::Tree(tree) => format!("pid-{}", tree.root()),
            Self::Command(_) => "command".to_owned(),
            Self::Node => "all".to_owned(),
            Self::Jobs(discovery) if discovery.rules.awaited.is_empty() => "other".to_owned(),
            Self::Jobs(_) => return Vec::new(),
        };
        vec![Job { id: JobId(1), name, ..Job::default() }]
    }

    /// The hierarchies in which a task's job is looked for, in order.
    pub fn hierarchies(&self) -> &[Hierarchy] {
        match self {
            Self::Cgroups(cgroups) => std::slice::from_ref(&cgroups.hierarchy),
            Self::Jobs(discovery) => &discovery.hierarchies,
            Self::Tree(_) | Self::Command(_) | Self::Node => &[],
        }
    }

    /// What the user should know about how the target was found.
    pub fn note(&self) -> Option<Note> {
        if let Self::Cgroups(cgroups) = self { cgroups.guess.clone() } else { None }
    }

    /// A descriptor that becomes readable when [`Self::has_ended`] may have become true. A command
    /// has none, as its end comes as a signal.
    pub fn end_fd(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Cgroups(cgroups) => Some(cgroups.removals.as_fd()),
            Self::Tree(tree) => Some(tree.pidfd.as_fd()),
            Self::Command(_) | Self::Node | Self::Jobs(_) => None,
        }
    }

    pub fn has_ended(&self) -> Result<bool> {
        match self {
            Self::Cgroups(cgroups) => Ok(cgroups.are_removed()),
            Self::Tree(tree) => tree.has_ended(),
            Self::Command(_) | Self::Node | Self::Jobs(_) => Ok(false),
        }
    }
}
