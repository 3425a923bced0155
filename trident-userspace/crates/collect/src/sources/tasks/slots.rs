//! Finds what each slot has counted since it was last read, and frees those that are done.

use std::{mem::offset_of, time::Duration};

use anyhow::Result;
use trident_core::model::{JobId, Task, TaskId, TaskKind};
use trident_ebpf::{Owner, Slot, overflow_slot, pool_slot, state};

use super::{
    blocked::{self, Wait, Waiter},
    counts::Counts,
    marks::MemoryMark,
    memory::Memory,
    slotless::Slotless,
};
use crate::{
    jobs::JobRef,
    sources::{process::now_ns, task_name},
};

/// The name of the task that stands for a job's threads without a slot.
pub const OVERFLOW: &str = "[overflow]";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Pool,
    Overflow,
    Running,
    Exited,
    /// It went on under another owner.
    Moved,
}

/// What one slot counted since it was last read.
pub struct Change {
    pub owner: Owner,
    pub seat: JobRef,
    pub role: Role,
    /// A bucket's id is its job's to give.
    pub task: Task,
    /// It has not been announced like this.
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

/// What we last saw in a slot.
struct Seen {
    id: TaskId,
    job: JobId,
    /// The `comm` and `tid` that were announced.
    announced: Option<([u64; 2], u32)>,
    /// Its switches and runtime, one of which moves whenever it runs.
    progress: (u64, u64),
    /// It had run when we last looked, and the kernel may have been halfway through writing.
    warm: bool,
    waiter: Waiter,
    /// The time that has been reported of it, running and waiting.
    lived_ns: u64,
    marks: [trident_ebpf::MemoryMark; 2],
    counts: Counts,
}

/// The slots that are in use, from one look at each.
#[derive(Default)]
pub struct Census {
    pub live: Vec<(u32, Owner)>,
    /// Those that the kernel has handed back.
    pub done: Vec<(u32, Owner)>,
    /// By owner: its live threads, with a slot or without, and the sum of their CPU times.
    owners: Vec<(u32, u64)>,
}

impl Census {
    fn add(&mut self, owner: Owner, threads: u32, runtime_ns: u64) {
        if self.owners.len() <= owner as usize {
            self.owners.resize(owner as usize + 1, (0, 0));
        }
        let own = &mut self.owners[owner as usize];
        *own = (own.0 + threads, own.1.wrapping_add(runtime_ns));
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
pub struct Turn {
    pub seat: JobRef,
    /// Since the job was last read.
    pub passed: Duration,
    /// The highest activity among its threads then.
    pub busiest: f64,
    /// Every thread, whether or not it has run or is held up.
    pub all: bool,
}

pub struct Slots {
    memory: Memory,
    slotless: Slotless,
    /// When the run began.
    began_ns: u64,
    /// Those that have been read, until they are taken.
    pub marks: Vec<MemoryMark>,
    seen: Vec<Option<Box<Seen>>>,
    zero: Counts,
    last_id: u64,
}

impl Slots {
    pub fn new(memory: Memory, slotless: Slotless, zero: Counts) -> Self {
        Self {
            memory,
            slotless,
            began_ns: 0,
            marks: Vec::new(),
            seen: Vec::new(),
            zero,
            last_id: 0,
        }
    }

    pub fn new_id(&mut self) -> TaskId {
        self.last_id += 1;
        TaskId(self.last_id)
    }

    /// It reads one cache line of each slot, and nothing of our own: most threads are asleep.
    pub fn census(&mut self) -> Result<Census> {
        let slots = self.memory.threads()?;
        self.seen.resize_with(slots.end, || None);
        let mut census = Census { live: Vec::with_capacity(slots.len()), ..Census::default() };
        for slot in slots {
            match self.memory.holder(slot) {
                (owner, state::LIVE) => {
                    census.live.push((u32::try_from(slot)?, owner));
                    census.add(owner, 1, self.memory.word(slot, offset_of!(Slot, seen_runtime)));
                }
                (_, state::FREE) => {}
                (owner, _) => census.done.push((u32::try_from(slot)?, owner)),
            }
        }
        for (owner, threads) in self.slotless.owners() {
            census.add(owner, threads, 0);
        }
        // Without the table they lose only their waits and migrations, until a later try.
        if let Err(error) =
            self.slotless.prepare((census.live.len() + census.done.len()).try_into()?)
        {
            log::warn!("{error:#}");
        }
        Ok(census)
    }

    /// The run begins: what has been read so far was its baseline.
    pub fn begin(&mut self) {
        self.began_ns = now_ns();
        self.marks.clear();
        self.seen.iter_mut().flatten().for_each(|seen| seen.lived_ns = 0);
    }

    /// The id and the start of a thread's process.
    pub fn process(&self, slot: u32) -> (u32, u64) {
        let head = self.memory.head(slot as usize);
        (head.pid, head.process_start)
    }

    /// Reads a slot that the kernel has handed back, and frees it.
    pub fn reap(&mut self, slot: u32, seat: JobRef) -> Result<Option<Change>> {
        let slot = slot as usize;
        let (owner, state) = self.memory.holder(slot);
        let role = if state == state::MOVED { Role::Moved } else { Role::Exited };
        let change =
            (state != state::UNUSED).then(|| self.change(slot, owner, seat, role, None)).flatten();
        self.seen[slot] = None;
        self.memory.free(slot)?;
        Ok(change)
    }

    /// Call before reading the owner's threads: the kernel writes the pool last, so those that have
    /// a claim on it will be seen too.
    pub fn read_buckets(&mut self, owner: Owner, seat: JobRef) -> impl Iterator<Item = Change> {
        [(pool_slot(owner), Role::Pool), (overflow_slot(owner), Role::Overflow)]
            .into_iter()
            .filter_map(move |(slot, role)| self.change(slot as usize, owner, seat, role, None))
    }

    /// Reads a thread that was live, if it has run or is held up. Returns its activity too.
    pub fn read_thread(&mut self, slot: u32, turn: &Turn) -> Result<(Option<Change>, f64)> {
        let (owner, state) = self.memory.holder(slot as usize);
        if state != state::LIVE {
            return Ok((self.reap(slot, turn.seat)?, 0.0));
        }
        let (slot, passed_ns) = (slot as usize, u64::try_from(turn.passed.as_nanos())?);
        let word = |offset| self.memory.word(slot, offset);
        let progress =
            (word(offset_of!(Slot, sched.switches)), word(offset_of!(Slot, seen_runtime)));
        let [kind, in_iowait]: [u32; 2] = bytemuck::cast(word(offset_of!(Slot, wait)));
        // How much of the interval a thread that is new to us has lived through is not known.
        let blocked = word(offset_of!(Slot, blocked_since)) != 0 && self.seen[slot].is_some();
        let wait = blocked.then_some(Wait { kind, in_iowait: in_iowait != 0 });

        let (mut ran, mut wanted, mut warm) = (true, true, false);
        if let Some(seen) = &mut self.seen[slot] {
            (ran, warm) = (seen.progress != progress, seen.warm);
            let held_up = wait.is_some_and(|wait| seen.waiter.is_held_up(wait, turn.busiest));
            wanted = turn.all || ran || held_up;
            seen.waiter.fade();
            if !wanted && blocked {
                seen.waiter.defer(passed_ns);
            }
        }
        let ongoing = wait.filter(|_| wanted).map(|wait| (wait, passed_ns));
        let change = (wanted || warm)
            .then(|| self.change(slot, owner, turn.seat, Role::Running, ongoing))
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
        seat: JobRef,
        role: Role,
        ongoing: Option<(Wait, u64)>,
    ) -> Option<Change> {
        let mut seen = self.seen[slot].take().unwrap_or_else(|| {
            Box::new(Seen {
                id: self.new_id(),
                job: seat.job,
                announced: None,
                progress: (0, 0),
                warm: true,
                waiter: Waiter::default(),
                lived_ns: 0,
                marks: Default::default(),
                counts: self.zero.clone(),
            })
        });
        // It has outlived its job.
        if std::mem::replace(&mut seen.job, seat.job) != seat.job {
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
            for ((before, mark), is_forked) in
                seen.marks.iter_mut().zip(head.memory_marks).zip([false, true])
            {
                if std::mem::replace(before, mark) != mark {
                    self.marks.push(MemoryMark::new(seat.job, is_forked, mark));
                }
            }
            let identity = Some((head.comm, head.tid));
            Change {
                owner,
                seat,
                role,
                task: describe(seen.id, seat.job, role, &head),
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

fn describe(id: TaskId, job: JobId, role: Role, head: &Slot) -> Task {
    let (kind, comm, process_comm) = match role {
        Role::Pool => (TaskKind::Bucket, "[unassigned]".to_owned(), "[unassigned]".to_owned()),
        Role::Overflow => (TaskKind::Bucket, OVERFLOW.to_owned(), OVERFLOW.to_owned()),
        _ => (TaskKind::Thread, task_name(&head.comm).into(), task_name(&head.process_comm).into()),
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
