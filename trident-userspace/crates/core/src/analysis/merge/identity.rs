//! What makes jobs of different runs the same job.

use std::collections::HashMap;

use crate::model::{Batch, Job, Scheduler};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Identity {
    /// The scheduler, and its id.
    Scheduled(Scheduler, String),
    /// The job's name, and how many earlier jobs of the run had that name and no id. Jobs that one
    /// run kept apart therefore stay apart.
    Named(String, usize),
}

/// Assigns identities to the jobs of one run, which must be passed in order.
#[derive(Default)]
pub struct IdentityAssigner(HashMap<String, usize>);

impl IdentityAssigner {
    pub fn identify(&mut self, job: &Job) -> Identity {
        if let Some(Batch { scheduler, id: Some(id), .. }) = job.batch.as_deref() {
            return Identity::Scheduled(*scheduler, id.clone());
        }
        let earlier = self.0.entry(job.name.clone()).and_modify(|count| *count += 1).or_default();
        Identity::Named(job.name.clone(), *earlier)
    }
}
