//! The samples that wait for a binary to be read.
//!
//! The ring holds less than a second of a busy node's samples, and a slow disk or server can take
//! longer over one file. So the unwinder sets such a sample aside, with its process as it was, and
//! goes on. Each user has a queue, so that a file that hangs delays nobody else. A sample that has
//! waited too long, or for which there is no room, is unwound as far as it can be.

use std::{
    collections::{VecDeque, hash_map::Entry},
    rc::Rc,
    time::Duration,
};

use foldhash::HashMap;
use trident_core::model::JobId;
use trident_ebpf::{
    Owner,
    stacks::{Page, Trace},
};

use super::{processes::Program, space::Space};
use crate::sources::owners::OwnerMap;

pub const RETRY_EVERY: Duration = Duration::from_millis(10);
const MAX_WAIT: Duration = Duration::from_secs(10);
/// Past this, the user who has most gives up their oldest.
const MAX_BYTES: usize = 128 << 20;

pub struct Waiting {
    pub trace: Trace,
    pub pages: Vec<Page>,
    pub program: Program,
    pub job: Charged,
    since: Duration,
}

/// Whom a sample counts for.
#[derive(Clone, Copy, PartialEq)]
pub enum Charged {
    /// No cut has said yet which job its owner stands for.
    Owner,
    Job(JobId),
    Nobody,
}

impl Charged {
    pub fn at_cut(seating: &OwnerMap, owner: Owner, pid: u32) -> Self {
        let Some(job) = seating.owners.get(&owner) else { return Self::Owner };
        seating.processes.get(&(owner, pid)).copied().or(*job).map_or(Self::Nobody, Self::Job)
    }
}

impl Waiting {
    pub fn new(trace: &Trace, pages: &[Page], program: Program) -> Self {
        let mut pages: Vec<_> = pages.iter().filter(|page| page.address != 0).copied().collect();
        pages.shrink_to_fit();
        Self { trace: *trace, pages, program, job: Charged::Owner, since: Duration::ZERO }
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.pages)
    }
}

/// One user's samples, the oldest first. It is never empty.
#[derive(Default)]
struct Queue {
    samples: VecDeque<Box<Waiting>>,
    /// With the address spaces that they keep alive.
    bytes: usize,
    /// How many samples have each of those.
    spaces: HashMap<*const Space, usize>,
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

    pub fn push(&mut self, mut sample: Box<Waiting>, now: Duration) {
        sample.since = now;
        self.admit(&sample).samples.push_back(sample);
    }

    /// For a sample from [`Self::next`] that must wait longer.
    pub fn put_back(&mut self, sample: Box<Waiting>, now: Duration) {
        let queue = self.admit(&sample);
        queue.samples.push_front(sample);
        queue.next_try = now + RETRY_EVERY;
    }

    /// A sample whose turn has come, and whether it may be put back. Unless the unwinder
    /// `is_idle`, only one that may not.
    pub fn next(&mut self, is_idle: bool, now: Duration) -> Option<(Box<Waiting>, bool)> {
        let forced = if self.is_overfull() {
            self.users.iter().max_by_key(|(_, queue)| queue.bytes)
        } else {
            self.users.iter().find(|(_, queue)| queue.samples[0].since + MAX_WAIT < now)
        };
        let due = self.users.iter().filter(|(_, queue)| is_idle && queue.next_try <= now);
        let (&user, _) = forced.or_else(|| due.min_by_key(|(_, queue)| queue.next_try))?;
        let may_wait = forced.is_none();

        let queue = self.users.get_mut(&user)?;
        let sample = queue.samples.pop_front()?;
        queue.next_try = now;
        queue.bytes -= sample.bytes();
        if count_down(&mut queue.spaces, Rc::as_ptr(&sample.program.space)) {
            queue.bytes -= sample.program.space.bytes();
        }
        if queue.samples.is_empty() {
            self.users.remove(&user);
        }
        if let Charged::Job(job) = sample.job {
            count_down(&mut self.jobs, job);
        }
        Some((sample, may_wait))
    }

    /// Notes each sample's job now, as its owner may stand for another by the time it has a path.
    pub fn cut(&mut self, seating: &OwnerMap) {
        let samples = self.users.values_mut().flat_map(|queue| &mut queue.samples);
        for sample in samples.filter(|sample| sample.job == Charged::Owner) {
            sample.job = Charged::at_cut(seating, sample.trace.owner, sample.trace.pid);
            if let Charged::Job(job) = sample.job {
                *self.jobs.entry(job).or_default() += 1;
            }
        }
    }

    /// Counts `sample`, and gives the queue to put it in.
    fn admit(&mut self, sample: &Waiting) -> &mut Queue {
        if let Charged::Job(job) = sample.job {
            *self.jobs.entry(job).or_default() += 1;
        }
        let queue = self.users.entry(sample.trace.user[0]).or_default();
        let space = &sample.program.space;
        let sharers = queue.spaces.entry(Rc::as_ptr(space)).or_default();
        queue.bytes += sample.bytes() + if *sharers == 0 { space.bytes() } else { 0 };
        *sharers += 1;
        queue
    }
}

/// Says whether that was the last.
fn count_down<K: Eq + std::hash::Hash>(counts: &mut HashMap<K, usize>, key: K) -> bool {
    let Entry::Occupied(mut count) = counts.entry(key) else { return false };
    *count.get_mut() -= 1;
    *count.get() == 0 && count.remove() == 0
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    const START: Duration = Duration::ZERO;

    fn sample(user: u32, pages: usize) -> Box<Waiting> {
        let trace = Trace { user: [user, 0], ..Trace::zeroed() };
        let pages = vec![Page { address: 4096, ..Page::zeroed() }; pages];
        Waiting::new(&trace, &pages, Program::default()).into()
    }

    fn next(backlog: &mut Backlog, is_idle: bool, now: Duration) -> Option<(u32, bool)> {
        backlog.next(is_idle, now).map(|(sample, may_wait)| (sample.trace.user[0], may_wait))
    }

    #[test]
    fn the_user_who_fills_it_makes_room() {
        let mut backlog = Backlog::default();
        backlog.push(sample(1, 1), START);
        for mebibytes in 1..=200 {
            backlog.push(sample(2, 256), START);
            let expected = (mebibytes >= 128).then_some((2, false));
            assert_eq!(next(&mut backlog, false, START), expected, "{mebibytes}");
        }
    }

    #[test]
    fn a_sample_that_is_put_back_lets_other_users_pass_and_is_given_up_in_the_end() {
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
