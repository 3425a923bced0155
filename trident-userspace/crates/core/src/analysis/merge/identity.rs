//! What makes jobs of different runs the same job.

use std::collections::HashMap;

use crate::model::{Batch, Job, Scheduler};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Identity {
    /// The scheduler, and its id.
    Scheduled(Scheduler, String),
    /// The name, and how many jobs without an id had it before: those that one run kept apart stay
    /// apart.
    Named(String, usize),
}

/// Gives the jobs of one run, taken in order, their identities.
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
