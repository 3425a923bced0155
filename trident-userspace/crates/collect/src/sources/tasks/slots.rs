//! Finds what each slot has counted since it was last read, and frees the slots of exited threads.

use std::mem::offset_of;
use std::time::Duration;

use anyhow::Result;
use trident_core::model::{JobId, Task, TaskId, TaskKind};
use trident_ebpf::{Owner, Slot, overflow_slot, pool_slot, state};

use super::blocked::{self, Wait, Waiter};
use super::counts::Counts;
use super::memory::Memory;
use super::slotless::Slotless;
use crate::jobs::JobRef;
use crate::sources::process::now_ns;
use crate::sources::readings::OVERFLOW;
use crate::sources::task_name;
use crate::sources::usage::peak::{EndedSpace, Lifetime};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Pool,
    Overflow,
    Running,
    Exited,
    /// The thread went on under another owner.
    Moved,
}

/// What one slot counted since it was last read.
pub struct Change {
    pub owner: Owner,
    pub charged: JobRef,
    pub role: Role,
    /// For a bucket, the aggregator replaces the id with one that the job keeps.
    pub task: Task,
    /// The task has not been announced yet, or its name or id has changed since.
    pub is_new: bool,
    pub parent: u32,
    pub user: [u32; 2],
    pub counts: Counts,
    /// See [`Waiter::activity`].
    pub activity: f64,
}

impl Change {
    pub fn is_bucket(&self) -> bool {
        matches!(self.role, Role::Pool | Role::Overflow)
    }
}

/// What a slot held when it was last read.
struct Seen {
    id: TaskId,
    job: JobId,
    /// The `comm` and `tid` that were announced.
    announced: Option<([u64; 2], u32)>,
    /// The thread's switches and runtime, one of which changes whenever it runs.
    progress: (u64, u64),
    /// The thread had run before the last read, so the kernel may still have been writing.
    warm: bool,
    waiter: Waiter,
    /// The thread's time that has been reported, running and waiting.
    lived_ns: u64,
    marks: [trident_ebpf::MemoryMark; 2],
    counts: Counts,
}

/// The slots that are in use, from one pass over them.
#[derive(Default)]
pub struct SlotScan {
    pub live: Vec<(u32, Owner)>,
    /// The slots that the kernel programs have handed back.
    pub done: Vec<(u32, Owner)>,
    /// By owner: its live threads, with a slot or without, and the sum of their CPU times.
    owners: Vec<(u32, u64)>,
}

impl SlotScan {
    fn add(&mut self, owner: Owner, threads: u32, runtime_ns: u64) {
        if self.owners.len() <= owner as usize {
            self.owners.resize(owner as usize + 1, (0, 0));
        }
        let sums = &mut self.owners[owner as usize];
        *sums = (sums.0 + threads, sums.1.wrapping_add(runtime_ns));
    }

    pub fn threads(&self, owner: Owner) -> u32 {
        self.owners.get(owner as usize).map_or(0, |(threads, _)| *threads)
    }

    pub fn runtime_ns(&self, owner: Owner) -> u64 {
        self.owners.get(owner as usize).map_or(0, |(_, runtime)| *runtime)
    }
}

/// How a job's live threads are to be read.
#[derive(Clone, Copy)]
pub struct ReadRequest {
    pub charged: JobRef,
    /// The time since the job was last read.
    pub passed: Duration,
    /// The highest activity among the job's threads at that read.
    pub busiest: f64,
    /// Read every thread, whether or not it has run or is held up.
    pub all: bool,
}

pub struct Slots {
    memory: Memory,
    slotless: Slotless,
    /// When the run began.
    began_ns: u64,
    /// The address spaces that have ended, until they are taken.
    pub marks: Vec<(JobId, EndedSpace)>,
    seen: Vec<Option<Box<Seen>>>,
    zero: Counts,
    last_id: u64,
}

impl Slots {
    pub fn new(memory: Memory, slotless: Slotless, zero: Counts) -> Self {
        let (marks, seen) = (Vec::new(), Vec::new());
        Self { memory, slotless, began_ns: 0, marks, seen, zero, last_id: 0 }
    }

    pub fn new_id(&mut self) -> TaskId {
        self.last_id += 1;
        TaskId(self.last_id)
    }

    /// Reads one cache line of each slot, and nothing of `seen`, as most threads are asleep.
    pub fn scan(&mut self) -> Result<SlotScan> {
        let slots = self.memory.threads()?;
        self.seen.resize_with(slots.end, || None);
        let mut scan = SlotScan { live: Vec::with_capacity(slots.len()), ..SlotScan::default() };
        for slot in slots {
            match self.memory.holder(slot) {
                (owner, state::LIVE) => {
                    scan.live.push((u32::try_from(slot)?, owner));
                    scan.add(owner, 1, self.memory.word(slot, offset_of!(Slot, seen_runtime)));
                }
                (_, state::FREE) => {}
                (owner, _) => scan.done.push((u32::try_from(slot)?, owner)),
            }
        }
        for (owner, threads) in self.slotless.owners() {
            scan.add(owner, threads, 0);
        }
        // Without the table, threads lose only their waits and migrations, until a later try.
        let in_use = scan.live.len() + scan.done.len();
        if let Err(error) = self.slotless.prepare(in_use.try_into()?) {
            log::warn!("{error:#}");
        }
        Ok(scan)
    }

    /// Marks the start of the run. What has been read so far is the baseline.
    pub fn begin(&mut self) {
        self.began_ns = now_ns();
        self.marks.clear();
        self.seen.iter_mut().flatten().for_each(|seen| seen.lived_ns = 0);
    }

    /// The pid and the start time of a thread's process.
    pub fn process(&self, slot: u32) -> (u32, u64) {
        let head = self.memory.head(slot as usize);
        (head.pid, head.process_start)
    }

    /// Reads a slot that the kernel has handed back, and frees it.
    pub fn reap(&mut self, slot: u32, charged: JobRef) -> Result<Option<Change>> {
        let slot = slot as usize;
        let (owner, state) = self.memory.holder(slot);
        let role = if state == state::MOVED { Role::Moved } else { Role::Exited };
        let change = (state != state::UNUSED)
            .then(|| self.change(slot, owner, charged, role, None))
            .flatten();
        self.seen[slot] = None;
        self.memory.free(slot)?;
        Ok(change)
    }

    /// Call this before reading the owner's threads. The kernel writes the pool last, so every
    /// thread that has a share of what is read here will show its unread slices.
    pub fn read_buckets(&mut self, owner: Owner, charged: JobRef) -> impl Iterator<Item = Change> {
        [(pool_slot(owner), Role::Pool), (overflow_slot(owner), Role::Overflow)]
            .into_iter()
            .filter_map(move |(slot, role)| self.change(slot as usize, owner, charged, role, None))
    }

    /// Reads a thread that was live, if it has run or is held up. Returns its activity too.
    pub fn read_thread(
        &mut self,
        slot: u32,
        request: &ReadRequest,
    ) -> Result<(Option<Change>, f64)> {
        let (owner, state) = self.memory.holder(slot as usize);
        if state != state::LIVE {
            return Ok((self.reap(slot, request.charged)?, 0.0));
        }
        let (slot, passed_ns) = (slot as usize, u64::try_from(request.passed.as_nanos())?);
        let word = |offset| self.memory.word(slot, offset);
        let progress =
            (word(offset_of!(Slot, sched.switches)), word(offset_of!(Slot, seen_runtime)));
        let [kind, in_iowait]: [u32; 2] = bytemuck::cast(word(offset_of!(Slot, wait)));
        // A thread that is new to us may have lived through any part of the interval.
        let blocked = word(offset_of!(Slot, blocked_since)) != 0 && self.seen[slot].is_some();
        let wait = blocked.then_some(Wait { kind, in_iowait: in_iowait != 0 });

        let (mut ran, mut wanted, mut warm) = (true, true, false);
        if let Some(seen) = &mut self.seen[slot] {
            (ran, warm) = (seen.progress != progress, seen.warm);
            let held_up = wait.is_some_and(|wait| seen.waiter.is_held_up(wait, request.busiest));
            wanted = request.all || ran || held_up;
            seen.waiter.fade();
            if !wanted && blocked {
                seen.waiter.defer(passed_ns);
            }
        }
        let ongoing = wait.filter(|_| wanted).map(|wait| (wait, passed_ns));
        let change = (wanted || warm)
            .then(|| self.change(slot, owner, request.charged, Role::Running, ongoing))
            .flatten();
        let activity = self.seen[slot].as_mut().map_or(0.0, |seen| {
            (seen.progress, seen.warm) = (progress, ran);
            seen.waiter.activity
        });
        Ok((change, activity))
    }

    fn change(
        &mut self,
        slot: usize,
        owner: Owner,
        charged: JobRef,
        role: Role,
        ongoing: Option<(Wait, u64)>,
    ) -> Option<Change> {
        let mut seen = self.seen[slot].take().unwrap_or_else(|| {
            Box::new(Seen {
                id: self.new_id(),
                job: charged.job,
                announced: None,
                progress: (0, 0),
                warm: true,
                waiter: Waiter::default(),
                lived_ns: 0,
                marks: Default::default(),
                counts: self.zero.clone(),
            })
        });
        // The thread has outlived its job, so it is a new task of the next.
        if std::mem::replace(&mut seen.job, charged.job) != charged.job {
            (seen.id, seen.announced) = (self.new_id(), None);
        }
        let mut counts = self.zero.clone();
        let words = counts.words.iter_mut().zip(&mut seen.counts.words);
        for ((delta, before), now) in words.zip(self.memory.counts(slot)) {
            *delta = now.wrapping_sub(std::mem::replace(before, now));
        }

        let cpu_ns = counts.cpu_ns();
        if role == Role::Overflow {
            let threads = self.slotless.add_waits(owner, counts.sched_mut());
            seen.waiter.activity = cpu_ns as f64 / f64::from(threads.max(1));
        } else if role != Role::Pool {
            seen.waiter.correct(counts.sched_mut(), cpu_ns, ongoing);
            let room_ns = (now_ns() - self.began_ns).saturating_sub(seen.lived_ns + cpu_ns);
            seen.lived_ns += cpu_ns + blocked::limit_waits(counts.sched_mut(), room_ns);
        }

        let change = (matches!(role, Role::Exited | Role::Moved) || !counts.is_zero()).then(|| {
            let head = self.memory.head(slot);
            let marks = seen.marks.iter_mut().zip(head.memory_marks).zip([false, true]);
            for ((before, mark), is_forked) in marks {
                if std::mem::replace(before, mark) != mark {
                    self.marks.push((charged.job, ended_space(mark, is_forked)));
                }
            }
            let identity = Some((head.comm, head.tid));
            Change {
                owner,
                charged,
                role,
                task: describe(seen.id, charged.job, role, &head),
                is_new: std::mem::replace(&mut seen.announced, identity) != identity,
                parent: u32::try_from(head.parent).unwrap_or(0),
                user: head.user,
                counts,
                activity: seen.waiter.activity,
            }
        });
        self.seen[slot] = Some(seen);
        change
    }
}

/// Of the address spaces that one thread ends, the kernel programs report a later one only if it is
/// larger. They do not report one that a `vfork` only borrowed.
fn ended_space(mark: trident_ebpf::MemoryMark, is_forked: bool) -> EndedSpace {
    let bytes = |pages: u64| pages * rustix::param::page_size() as u64;
    EndedSpace {
        pid: mark.pid,
        high_water: bytes(mark.high_water.into()),
        files: bytes(mark.file.into()),
        held: bytes(mark.held.into()),
        shmem: bytes(mark.shared),
        is_forked,
        faults: None,
        life: Lifetime::default(),
    }
}

fn describe(id: TaskId, job: JobId, role: Role, head: &Slot) -> Task {
    let (kind, comm, process_comm) = match role {
        Role::Pool => (TaskKind::Bucket, "[unassigned]".to_owned(), "[unassigned]".to_owned()),
        Role::Overflow => (TaskKind::Bucket, OVERFLOW.to_owned(), OVERFLOW.to_owned()),
        _ => (TaskKind::Thread, task_name(&head.comm).into(), task_name(&head.process_comm).into()),
    };
    let Slot { pid, tid, process_start, .. } = *head;
    Task { id, job, kind, pid, tid, process_start, comm, process_comm }
}
