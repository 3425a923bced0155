//! The samples that are deferred until a binary has been read.
//!
//! The ring holds less than a second of a busy node's samples, and a slow disk or server can take
//! longer over one file. So the unwinder sets such a sample aside, with a snapshot of its process,
//! and goes on. Each user has a queue, so a file that hangs delays nobody else. A sample that has
//! waited too long, or for which there is no room, is unwound as far as possible.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use trident_core::model::JobId;
use trident_ebpf::Owner;
use trident_ebpf::stacks::{Page, Trace};

use super::processes::{AddressSpace, Program};
use crate::sources::owners::OwnerMap;

pub const RETRY_EVERY: Duration = Duration::from_millis(10);
const MAX_WAIT: Duration = Duration::from_secs(10);
/// Above this size, the oldest samples of the user with the largest queue stop waiting.
const MAX_BYTES: usize = 128 << 20;

pub struct DeferredSample {
    pub trace: Trace,
    pub pages: Vec<Page>,
    pub program: Program,
    pub job: Attribution,
    since: Duration,
}

/// Which job a sample is charged to.
#[derive(Clone, Copy, PartialEq)]
pub enum Attribution {
    /// No cut has yet said which job the sample's owner stands for.
    Owner,
    Job(JobId),
    Unwatched,
}

impl Attribution {
    pub fn at_cut(owner_map: &OwnerMap, owner: Owner, pid: u32) -> Self {
        let Some(job) = owner_map.owners.get(&owner) else { return Self::Owner };
        owner_map.processes.get(&(owner, pid)).copied().or(*job).map_or(Self::Unwatched, Self::Job)
    }
}

impl DeferredSample {
    pub fn new(trace: &Trace, pages: &[Page], program: Program) -> Self {
        let mut pages: Vec<_> = pages.iter().filter(|page| page.address != 0).copied().collect();
        pages.shrink_to_fit();
        Self { trace: *trace, pages, program, job: Attribution::Owner, since: Duration::ZERO }
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.pages)
    }
}

/// One user's samples, oldest first. A queue is removed when it becomes empty.
#[derive(Default)]
struct Queue {
    samples: VecDeque<Box<DeferredSample>>,
    /// The size of the samples, and of the address spaces that they keep alive.
    bytes: usize,
    /// How many samples refer to each address space.
    spaces: HashMap<*const AddressSpace, usize>,
    next_try: Duration,
}

#[derive(Default)]
pub struct Backlog {
    users: HashMap<u32, Queue>,
    /// How many samples each job has here.
    jobs: HashMap<JobId, usize>,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.users.is_empty()
    }

    pub fn is_overfull(&self) -> bool {
        self.users.values().map(|queue| queue.bytes).sum::<usize>() > MAX_BYTES
    }

    pub fn has(&self, job: JobId) -> bool {
        self.jobs.contains_key(&job)
    }

    pub fn push(&mut self, mut sample: Box<DeferredSample>, now: Duration) {
        sample.since = now;
        self.account_for(&sample).samples.push_back(sample);
    }

    /// Returns a sample from [`Self::next`] that must wait longer to the front of its queue.
    pub fn put_back(&mut self, sample: Box<DeferredSample>, now: Duration) {
        let queue = self.account_for(&sample);
        queue.samples.push_front(sample);
        queue.next_try = now + RETRY_EVERY;
    }

    /// Takes a sample that is due for a retry, and says whether it may be put back. A busy unwinder
    /// gets only the samples that cannot wait any longer.
    pub fn next(&mut self, is_idle: bool, now: Duration) -> Option<(Box<DeferredSample>, bool)> {
        let overdue = if self.is_overfull() {
            self.users.iter().max_by_key(|(_, queue)| queue.bytes)
        } else {
            self.users.iter().find(|(_, queue)| queue.samples[0].since + MAX_WAIT < now)
        };
        let due = self.users.iter().filter(|(_, queue)| is_idle && queue.next_try <= now);
        let (&user, _) = overdue.or_else(|| due.min_by_key(|(_, queue)| queue.next_try))?;
        let may_wait = overdue.is_none();

        let queue = self.users.get_mut(&user)?;
        let sample = queue.samples.pop_front()?;
        queue.next_try = now;
        queue.bytes -= sample.bytes();
        if decrement(&mut queue.spaces, Rc::as_ptr(&sample.program.space)) {
            queue.bytes -= sample.program.space.bytes();
        }
        if queue.samples.is_empty() {
            self.users.remove(&user);
        }
        if let Attribution::Job(job) = sample.job {
            decrement(&mut self.jobs, job);
        }
        Some((sample, may_wait))
    }

    /// Records each sample's job now, since its owner may be reused before the sample is unwound.
    pub fn cut(&mut self, owner_map: &OwnerMap) {
        let samples = self.users.values_mut().flat_map(|queue| &mut queue.samples);
        for sample in samples.filter(|sample| sample.job == Attribution::Owner) {
            sample.job = Attribution::at_cut(owner_map, sample.trace.owner, sample.trace.pid);
            if let Attribution::Job(job) = sample.job {
                *self.jobs.entry(job).or_default() += 1;
            }
        }
    }

    /// Adds `sample` to the counts and sizes, and returns the queue to put it in.
    fn account_for(&mut self, sample: &DeferredSample) -> &mut Queue {
        if let Attribution::Job(job) = sample.job {
            *self.jobs.entry(job).or_default() += 1;
        }
        let queue = self.users.entry(sample.trace.user[0]).or_default();
        let space = &sample.program.space;
        let references = queue.spaces.entry(Rc::as_ptr(space)).or_default();
        queue.bytes += sample.bytes() + if *references == 0 { space.bytes() } else { 0 };
        *references += 1;
        queue
    }
}

/// Returns whether the count reached zero.
fn decrement<K: Eq + std::hash::Hash>(counts: &mut HashMap<K, usize>, key: K) -> bool {
    let Entry::Occupied(mut count) = counts.entry(key) else { return false };
    *count.get_mut() -= 1;
    *count.get() == 0 && count.remove() == 0
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    const START: Duration = Duration::ZERO;

    fn sample(user: u32, pages: usize) -> Box<DeferredSample> {
        let trace = Trace { user: [user, 0], ..Trace::zeroed() };
        let pages = vec![Page { address: 4096, ..Page::zeroed() }; pages];
        DeferredSample::new(&trace, &pages, Program::default()).into()
    }

    fn next(backlog: &mut Backlog, is_idle: bool, now: Duration) -> Option<(u32, bool)> {
        backlog.next(is_idle, now).map(|(sample, may_wait)| (sample.trace.user[0], may_wait))
    }

    #[test]
    fn a_full_backlog_evicts_from_the_user_who_fills_it() {
        let mut backlog = Backlog::default();
        backlog.push(sample(1, 1), START);
        for mebibytes in 1..=200 {
            backlog.push(sample(2, 256), START);
            let expected = (mebibytes >= 128).then_some((2, false));
            assert_eq!(next(&mut backlog, false, START), expected, "{mebibytes}");
        }
    }

    #[test]
    fn a_sample_that_is_put_back_delays_no_other_user_and_eventually_times_out() {
        let mut backlog = Backlog::default();
        backlog.push(sample(1, 1), START);
        let (hung, _) = backlog.next(true, START).unwrap();
        backlog.put_back(hung, START);
        backlog.push(sample(2, 1), START);
        assert_eq!(next(&mut backlog, true, START), Some((2, true)));
        assert_eq!(next(&mut backlog, true, START), None);
        assert_eq!(next(&mut backlog, false, Duration::from_secs(11)), Some((1, false)));
        assert!(backlog.is_empty());
    }
}
