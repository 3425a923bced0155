//! Reads the threads' slots from the memory shared with the kernel, and frees those that are done.

use std::{
    mem::offset_of,
    os::fd::AsFd,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use anyhow::{Context, Result};
use aya::maps::{MapData, Stack};
use bytemuck::Zeroable;
use trident_ebpf::{Slot, overflow_slot, pool_slot, state};

use super::{
    blocked::{Wait, Waiter},
    counts::{Counts, HEAD_WORDS, ROW_WORDS, TALLY_WORDS},
    layout::Layout,
    programs::Programs,
};
use crate::{
    model::{JobId, Task, TaskId, TaskKind},
    sys::Shared,
};

const SLOT_WORDS: usize = size_of::<Slot>() / 8;
/// Only so many slots are mapped at first, as mapped pages count as our memory.
const FIRST_MAPPED: usize = 256;

/// How many slots there are: two for each job, then the threads'.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub jobs: u32,
    pub threads: u32,
}

impl Capacity {
    pub fn first_thread(self) -> u32 {
        overflow_slot(self.jobs) + 1
    }

    pub fn slots(self) -> u32 {
        self.first_thread() + self.threads
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Pool,
    Overflow,
    Running,
    Exited,
    /// It went on in another job.
    Moved,
}

/// What one slot counted since it was last read.
pub struct Change {
    pub id: TaskId,
    pub job: JobId,
    pub role: Role,
    /// Set when it has not been announced like this.
    pub task: Option<Task>,
    pub counts: Counts,
    /// See [`Waiter::activity`].
    pub activity: f64,
}

/// What we last saw in a slot.
struct Seen {
    id: TaskId,
    /// The `comm` and `tid` that were announced.
    announced: Option<([u64; 2], u32)>,
    /// Its switches and runtime, one of which moves whenever it runs.
    progress: (u64, u64),
    /// It had run when we last looked, and the kernel may have been halfway through writing.
    warm: bool,
    waiter: Waiter,
    counts: Counts,
}

pub struct Slots {
    /// `SLOTS`, `ROWS` and `TALLIES`, each with the words of one slot in it.
    maps: [(MapData, usize); 3],
    memory: Vec<Shared<AtomicU64>>,
    mapped: usize,
    free: Stack<MapData, u32>,
    capacity: Capacity,
    /// Slots are taken lowest first, so this covers all that have ever been used.
    seen: Vec<Option<Seen>>,
    /// By owner.
    busiest: Vec<f64>,
    zero: Counts,
    last_id: u64,
}

impl Slots {
    pub fn new(programs: &mut Programs, layout: &Layout, capacity: Capacity) -> Result<Self> {
        let mut slots = Self {
            maps: [
                (programs.take_data("SLOTS")?, SLOT_WORDS),
                (programs.take_data("ROWS")?, layout.rows_per_slot as usize * ROW_WORDS),
                (programs.take_data("TALLIES")?, layout.tallies_per_slot as usize * TALLY_WORDS),
            ],
            memory: Vec::new(),
            mapped: 0,
            free: programs.take("FREE_SLOTS")?,
            capacity,
            seen: (0..capacity.first_thread()).map(|_| None).collect(),
            busiest: vec![0.0; capacity.jobs as usize + 1],
            zero: layout.zero(),
            last_id: 0,
        };
        slots.map(capacity.first_thread() as usize + FIRST_MAPPED)?;
        Ok(slots)
    }

    fn map(&mut self, slots: usize) -> Result<()> {
        self.mapped = slots.min(self.capacity.slots() as usize);
        self.memory = (self
            .maps
            .iter()
            .map(|(map, words)| Shared::map(map.fd().as_fd(), words * self.mapped)))
        .collect::<Result<_, _>>()
        .context("cannot map the task counts")?;
        Ok(())
    }

    /// Extends `seen` over the slots that have come into use.
    fn discover(&mut self) -> Result<()> {
        while self.seen.len() < self.capacity.slots() as usize {
            if self.seen.len() == self.mapped {
                self.map(self.mapped * 2)?;
            }
            if self.state(self.seen.len()) == state::FREE {
                break;
            }
            self.seen.push(None);
        }
        Ok(())
    }

    fn words(&self, map: usize, slot: usize) -> &[AtomicU64] {
        let words = self.maps[map].1;
        &self.memory[map][slot * words..][..words]
    }

    fn word(&self, slot: usize, offset: usize) -> u64 {
        self.words(0, slot)[offset / 8].load(Ordering::Acquire)
    }

    fn state(&self, slot: usize) -> u32 {
        bytemuck::cast::<u64, [u32; 2]>(self.word(slot, offset_of!(Slot, state)))[0]
    }

    fn head(&self, slot: usize) -> Slot {
        let mut head = [Slot::zeroed()];
        for (own, shared) in
            bytemuck::cast_slice_mut::<_, u64>(&mut head).iter_mut().zip(self.words(0, slot))
        {
            *own = shared.load(Ordering::Relaxed);
        }
        head[0]
    }

    fn threads(&self) -> std::ops::Range<usize> {
        self.capacity.first_thread() as usize..self.seen.len()
    }

    /// Whether a thread of process `pid`, or any if `None`, has yet to make its last switch.
    pub fn any_alive(&mut self, pid: Option<u32>) -> Result<bool> {
        self.discover()?;
        Ok(self.threads().any(|slot| {
            self.state(slot) == state::LIVE && pid.is_none_or(|pid| self.head(slot).pid == pid)
        }))
    }

    /// Reads and frees the slots that the kernel has handed back.
    pub fn reap(&mut self, changes: &mut Vec<Change>) -> Result<()> {
        self.discover()?;
        for slot in self.threads() {
            let role = match self.state(slot) {
                state::EXITED => Role::Exited,
                state::MOVED => Role::Moved,
                _ => continue,
            };
            changes.extend(self.change(slot, role, None));
            self.seen[slot] = None;
            (0..3)
                .flat_map(|map| self.words(map, slot))
                .for_each(|word| word.store(0, Ordering::Relaxed));
            self.free.push(u32::try_from(slot)?, 0).context("cannot free a task's slot")?;
        }
        Ok(())
    }

    /// Reads the buckets and the live threads that have run or are held up, `passed` after the last
    /// call; with `all`, every live thread.
    pub fn read(&mut self, passed: Duration, all: bool, changes: &mut Vec<Change>) -> Result<()> {
        // The pools first: the kernel writes them last, so their claimants will be seen too.
        for owner in 1..=self.capacity.jobs {
            changes.extend(self.change(pool_slot(owner) as usize, Role::Pool, None));
            changes.extend(self.change(overflow_slot(owner) as usize, Role::Overflow, None));
        }
        self.discover()?;
        let passed_ns = u64::try_from(passed.as_nanos())?;
        let mut busiest = vec![0.0_f64; self.busiest.len()];
        for slot in self.threads() {
            if self.state(slot) != state::LIVE {
                continue;
            }
            let progress = (
                self.word(slot, offset_of!(Slot, sched.switches)),
                self.word(slot, offset_of!(Slot, seen_runtime)),
            );
            let [kind, in_iowait]: [u32; 2] =
                bytemuck::cast(self.word(slot, offset_of!(Slot, wait)));
            let [owner, _]: [u32; 2] = bytemuck::cast(self.word(slot, offset_of!(Slot, owner)));
            // How much of the interval a thread that is new to us has lived through is not known.
            let blocked =
                self.word(slot, offset_of!(Slot, blocked_since)) != 0 && self.seen[slot].is_some();
            let wait = blocked.then_some(Wait { kind, in_iowait: in_iowait != 0 });

            let (mut ran, mut wanted) = (true, true);
            if let Some(seen) = &mut self.seen[slot] {
                ran = seen.progress != progress;
                let held_up = wait
                    .is_some_and(|wait| seen.waiter.is_held_up(wait, self.busiest[owner as usize]));
                wanted = all || ran || held_up;
                seen.waiter.fade();
                if !wanted && blocked {
                    seen.waiter.defer(passed_ns);
                }
            }
            if wanted || self.seen[slot].as_ref().is_some_and(|seen| seen.warm) {
                changes.extend(self.change(
                    slot,
                    Role::Running,
                    wait.filter(|_| wanted).map(|wait| (wait, passed_ns)),
                ));
            }
            if let Some(seen) = &mut self.seen[slot] {
                (seen.progress, seen.warm) = (progress, ran);
                busiest[owner as usize] = busiest[owner as usize].max(seen.waiter.activity);
            }
        }
        self.busiest = busiest;
        self.reap(changes)
    }

    /// The highest activity among a job's live threads.
    pub fn busiest(&self, job: JobId) -> f64 {
        usize::try_from(job.0)
            .ok()
            .and_then(|owner| self.busiest.get(owner))
            .copied()
            .unwrap_or(0.0)
    }

    /// Takes what has been counted so far as the baseline.
    pub fn discard(&mut self) -> Result<()> {
        self.read(Duration::ZERO, true, &mut Vec::new())?;
        self.seen.iter_mut().flatten().for_each(|seen| seen.announced = None);
        Ok(())
    }

    fn change(&mut self, slot: usize, role: Role, ongoing: Option<(Wait, u64)>) -> Option<Change> {
        let mut seen = self.seen[slot].take().unwrap_or_else(|| {
            self.last_id += 1;
            Seen {
                id: TaskId(self.last_id),
                announced: None,
                progress: (0, 0),
                warm: true,
                waiter: Waiter::default(),
                counts: self.zero.clone(),
            }
        });
        let mut counts = self.zero.clone();
        let head_words = &self.words(0, slot)[offset_of!(Slot, sched) / 8..][..HEAD_WORDS];
        let shared = head_words.iter().chain(self.words(1, slot)).chain(self.words(2, slot));
        for ((delta, before), now) in
            counts.words.iter_mut().zip(&mut seen.counts.words).zip(shared)
        {
            let now = now.load(Ordering::Relaxed);
            *delta = now.wrapping_sub(std::mem::replace(before, now));
        }

        let cpu_ns = counts.cpu_ns();
        seen.waiter.correct(counts.sched_mut(), cpu_ns, ongoing);

        let change = (matches!(role, Role::Exited | Role::Moved) || !counts.is_zero()).then(|| {
            let head = self.head(slot);
            let job = JobId(if matches!(role, Role::Pool | Role::Overflow) {
                slot as u64 / 2
            } else {
                head.owner.into()
            });
            let identity = Some((head.comm, head.tid));
            // A pool is announced only if something stays in it, which is not known here.
            let is_new =
                std::mem::replace(&mut seen.announced, identity) != identity || role == Role::Pool;
            Change {
                id: seen.id,
                job,
                role,
                task: is_new.then(|| describe(seen.id, job, role, &head)),
                counts,
                activity: seen.waiter.activity,
            }
        });
        self.seen[slot] = Some(seen);
        change
    }
}

fn describe(id: TaskId, job: JobId, role: Role, head: &Slot) -> Task {
    let name = |comm: &[u64; 2]| {
        let bytes = bytemuck::bytes_of(comm);
        String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or(bytes)).into_owned()
    };
    let (kind, comm, process_comm) = match role {
        Role::Pool => (TaskKind::Bucket, "[unassigned]".to_owned(), "[unassigned]".to_owned()),
        Role::Overflow => (TaskKind::Bucket, "[overflow]".to_owned(), "[overflow]".to_owned()),
        _ => (TaskKind::Thread, name(&head.comm), name(&head.process_comm)),
    };
    Task {
        id,
        job,
        kind,
        pid: head.pid,
        tid: head.tid,
        process_start: head.process_start,
        comm,
        process_comm,
    }
}
