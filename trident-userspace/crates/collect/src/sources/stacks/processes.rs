//! The node's processes as they were at a sample. What is forgotten is read from `/proc` again.

use std::{
    cell::OnceCell,
    rc::Rc,
    sync::{Arc, Weak},
    time::Duration,
};

use foldhash::HashMap;
use trident_ebpf::stacks::Trace;
use trident_symbols::{BlockingPool, Root};

use super::{space::Space, tally::Origin};
use crate::sources::process::{
    Change, Changes, Mapping,
    identity::{self, View},
};

/// A process is kept so long after its exit, after its last change, and after its last sample.
const KEPT_EXITED: Duration = Duration::from_secs(1);
const KEPT: Duration = Duration::from_mins(1);
const KEPT_SAMPLED: Duration = Duration::from_mins(10);
const LOOKS: u8 = 3;
const MAX_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct Identity {
    pub view: View,
    pub root: Arc<Root>,
    pub rank: Option<u32>,
    /// Its id in its own namespace.
    pub inner_pid: u32,
}

/// What a walk needs of a process. A clone stays as the process was then.
#[derive(Clone, Default)]
pub struct Program {
    pub space: Rc<Space>,
    pub identity: Option<Identity>,
    /// Of the code that it has generated.
    pub generated: Rc<OnceCell<Arc<Origin>>>,
}

#[derive(Default)]
pub struct Process {
    pub program: Program,
    /// Otherwise it has code from before we watched.
    is_complete: bool,
    parent: u32,
    /// Until there are [`LOOKS`], its identity may be its parent's, or from before or within an exec.
    looks: u8,
    expires: Duration,
    has_exited: bool,
}

impl Process {
    /// Whether it is certain to have no code at `address`.
    pub fn has_left(&self, address: u64) -> bool {
        self.is_complete && self.program.space.find(address).is_none()
    }
}

#[derive(Default)]
pub struct Processes {
    all: HashMap<u32, Process>,
    roots: HashMap<View, Weak<Root>>,
    /// What has been added since the last sweep.
    bytes: usize,
}

impl Processes {
    pub fn apply(&mut self, change: Change, now: Duration) {
        let expires = now + KEPT;
        match change {
            Change::Mapped { pid, mapping } => {
                let process = self.all.entry(pid).or_default();
                if process.program.space.is_full() {
                    (process.program.space, process.is_complete) = Default::default();
                }
                let is_shared = Rc::strong_count(&process.program.space) > 1;
                self.bytes +=
                    mapping.bytes() + if is_shared { process.program.space.bytes() } else { 0 };
                Rc::make_mut(&mut process.program.space).map(mapping);
                process.expires = process.expires.max(expires);
            }
            Change::Forked { pid, parent } => {
                let inherit = |own: &Process| Process {
                    program: Program { generated: Rc::default(), ..own.program.clone() },
                    is_complete: own.is_complete,
                    ..Process::default()
                };
                let child = self.all.get(&parent).map(inherit).unwrap_or_default();
                self.all.insert(pid, Process { parent, expires, ..child });
                self.bytes += size_of::<Process>();
            }
            Change::Executed { pid } => {
                let Process { parent, program, .. } = self.all.remove(&pid).unwrap_or_default();
                let program = Program { identity: program.identity, ..Program::default() };
                let process =
                    Process { program, parent, expires, is_complete: true, ..Process::default() };
                self.all.insert(pid, process);
            }
            Change::Exited { pid, tid } => {
                if let Some(process) = self.all.get_mut(&pid).filter(|_| pid == tid) {
                    (process.has_exited, process.expires) = (true, now + KEPT_EXITED);
                }
            }
            Change::Threaded { .. } => {}
            Change::Lost => self.all.clear(),
        }
        if self.bytes > MAX_BYTES / 4 {
            self.sweep(now);
        }
    }

    pub fn sweep(&mut self, now: Duration) {
        self.all.retain(|_, process| process.expires > now);
        let bytes = |own: &Process| {
            size_of::<Process>() + own.program.space.bytes() / Rc::strong_count(&own.program.space)
        };
        if self.all.values().map(bytes).sum::<usize>() > MAX_BYTES {
            self.all.clear();
        }
        self.roots.retain(|_, root| root.strong_count() > 0);
        self.bytes = 0;
    }

    /// The process of `trace`, to which all earlier changes have been applied.
    pub fn sampled(
        &mut self,
        trace: &Trace,
        changes: &mut Changes,
        errands: &mut BlockingPool,
    ) -> &mut Process {
        let Trace { pid, tid, user, groups, time_ns, .. } = *trace;
        let process = self.all.entry(pid).or_default();
        let kept = if process.has_exited { KEPT_EXITED } else { KEPT_SAMPLED };
        process.expires = Duration::from_nanos(time_ns) + kept;
        let parent = process.parent;

        if !process.is_complete {
            let mut read = |pid| errands.run(user[0], move || Mapping::all_of(pid)).done();
            // A process that has only forked is much like its parent.
            let found = [pid, tid, parent].into_iter().find_map(|id| {
                let is_same =
                    |changes: &mut Changes| !changes.has_executed(if id == tid { pid } else { id });
                read(id).filter(|mappings| !mappings.is_empty() && is_same(changes))
            });
            if let Some(mappings) = found {
                self.bytes += mappings.iter().map(Mapping::bytes).sum::<usize>();
                Rc::make_mut(&mut process.program.space).underlay(mappings);
                process.is_complete = true;
            }
        }

        // It must not keep the rights that it has given up, even if the look below fails.
        process.program.identity.take_if(|own| {
            let rights = &own.root.user;
            [rights.uid, rights.gid] != user || !groups.may_be(&rights.groups)
        });
        let find = move || identity::find_in_groups([pid, tid, parent], user, Some(&groups));
        if (process.program.identity.is_none() || process.looks < LOOKS)
            && let Some(Some(found)) = errands.run(user[0], find).done()
        {
            let known = self.roots.entry(found.view).or_default();
            let root = known.upgrade().unwrap_or_else(|| found.root.into());
            *known = Arc::downgrade(&root);
            process.program.identity = Some(Identity {
                view: found.view,
                root,
                rank: found.rank,
                inner_pid: found.inner_pid,
            });
            process.looks = if found.is_sure { LOOKS } else { process.looks.saturating_add(1) };
        }
        process
    }
}
