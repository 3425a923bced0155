//! Tracks the node's processes as they were at each sample. A process that has been forgotten is
//! read from `/proc` again.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use trident_ebpf::stacks::Trace;
use trident_symbols::{BlockingPool, Ranges, Root};

use super::binaries::Region;
use super::tally::Origin;
use crate::sources::process::identity::{self, Identity, View};
use crate::sources::process::{Change, Changes, Mapping};

const KEEP_AFTER_EXIT: Duration = Duration::from_secs(1);
const KEEP_AFTER_CHANGE: Duration = Duration::from_mins(1);
const KEEP_AFTER_SAMPLE: Duration = Duration::from_mins(10);
const MAX_IDENTITY_READS: u8 = 3;
const MAX_BYTES: usize = 64 << 20;

/// What unwinding needs to know about a process. A clone is a snapshot.
#[derive(Clone, Default)]
pub struct Program {
    pub space: Rc<AddressSpace>,
    pub identity: Option<Identity>,
    /// The origin of the code that the process has generated.
    pub generated: Rc<OnceCell<Arc<Origin>>>,
}

#[derive(Default)]
pub struct Process {
    pub program: Program,
    /// False if the process may have mappings from before we began to watch.
    is_complete: bool,
    parent: u32,
    /// An early read may give the parent's identity, or one from before or during an exec. So the
    /// identity is read again until it is certain, up to [`MAX_IDENTITY_READS`] times.
    identity_reads: u8,
    expires: Duration,
    has_exited: bool,
}

impl Process {
    /// True only if all of the process's mappings are known.
    pub fn has_no_code_at(&self, address: u64) -> bool {
        self.is_complete && self.program.space.find(address).is_none()
    }
}

#[derive(Default)]
pub struct Processes {
    all: HashMap<u32, Process>,
    roots: HashMap<View, Weak<Root>>,
    /// The memory added since the last sweep.
    bytes: usize,
}

impl Processes {
    pub fn apply(&mut self, change: Change, now: Duration) {
        let expires = now + KEEP_AFTER_CHANGE;
        match change {
            Change::Mapped { pid, mapping } => {
                let process = self.all.entry(pid).or_default();
                if process.program.space.is_full() {
                    (process.program.space, process.is_complete) = Default::default();
                }
                let is_shared = Rc::strong_count(&process.program.space) > 1;
                self.bytes += mapping.content.bytes()
                    + if is_shared { process.program.space.bytes() } else { 0 };
                Rc::make_mut(&mut process.program.space).map(mapping);
                process.expires = process.expires.max(expires);
            }
            Change::Forked { pid, parent } => {
                let inherit = |parent: &Process| Process {
                    program: Program { generated: Rc::default(), ..parent.program.clone() },
                    is_complete: parent.is_complete,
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
                    (process.has_exited, process.expires) = (true, now + KEEP_AFTER_EXIT);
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
        let bytes = |process: &Process| {
            size_of::<Process>()
                + process.program.space.bytes() / Rc::strong_count(&process.program.space)
        };
        if self.all.values().map(bytes).sum::<usize>() > MAX_BYTES {
            self.all.clear();
        }
        self.roots.retain(|_, root| root.strong_count() > 0);
        self.bytes = 0;
    }

    /// Returns the process of `trace`. All earlier changes must have been applied.
    pub fn sampled(
        &mut self,
        trace: &Trace,
        changes: &mut Changes,
        pool: &mut BlockingPool,
    ) -> &mut Process {
        let Trace { pid, tid, user, groups, time_ns, .. } = *trace;
        let process = self.all.entry(pid).or_default();
        let kept = if process.has_exited { KEEP_AFTER_EXIT } else { KEEP_AFTER_SAMPLE };
        process.expires = Duration::from_nanos(time_ns) + kept;
        let parent = process.parent;

        if !process.is_complete {
            let mut read = |pid| pool.run(user[0], move || Mapping::all_of(pid)).done();
            // If the process has exited, use its parent's mappings, which a fork has copied.
            let found = [pid, tid, parent].into_iter().find_map(|id| {
                let is_same =
                    |changes: &mut Changes| !changes.has_executed(if id == tid { pid } else { id });
                read(id).filter(|mappings| !mappings.is_empty() && is_same(changes))
            });
            if let Some(mappings) = found {
                self.bytes += mappings.iter().map(|mapping| mapping.content.bytes()).sum::<usize>();
                Rc::make_mut(&mut process.program.space).fill_gaps(mappings);
                process.is_complete = true;
            }
        }

        // We must stop using rights that the process has dropped, even if the read below fails.
        process.program.identity.take_if(|identity| {
            let rights = &identity.root.user;
            [rights.uid, rights.gid] != user || !groups.may_be(&rights.groups)
        });
        let find = move || identity::find([pid, tid, parent], user, Some(&groups));
        if (process.program.identity.is_none() || process.identity_reads < MAX_IDENTITY_READS)
            && let Some(Some(found)) = pool.run(user[0], find).done()
        {
            let known = self.roots.entry(found.view).or_default();
            let root = known.upgrade().unwrap_or_else(|| found.root.into());
            *known = Arc::downgrade(&root);
            let (view, rank, inner_pid) = (found.view, found.rank, found.inner_pid);
            process.program.identity = Some(Identity { view, root, rank, inner_pid });
            process.identity_reads = if found.is_sure {
                MAX_IDENTITY_READS
            } else {
                process.identity_reads.saturating_add(1)
            };
        }
        process
    }
}

/// The kernel does not report unmapping. With more segments than this, most must be stale.
const MAX_SEGMENTS: usize = 2 * Mapping::MAX;

#[derive(Clone)]
struct Segment {
    /// Added to an address to get its offset in the file.
    bias: u64,
    region: Rc<Region>,
}

/// Which code a process has at which address.
#[derive(Clone, Default)]
pub struct AddressSpace(Ranges<Segment>);

impl AddressSpace {
    pub fn map(&mut self, Mapping { addresses, offset, content }: Mapping) {
        let region = Rc::new(Region::new(content));
        let bias = offset.wrapping_sub(addresses.start);
        self.0.insert(addresses, Segment { bias, region });
    }

    /// Adds `mappings` only where no mapping is known yet.
    pub fn fill_gaps(&mut self, mappings: Vec<Mapping>) {
        let known = std::mem::take(&mut self.0);
        for mapping in mappings {
            self.map(mapping);
        }
        self.0.overlay(known);
    }

    /// Returns the region at `address`, and the address's offset in the file.
    pub fn find(&self, address: u64) -> Option<(&Region, u64)> {
        self.0.get(address).map(|segment| (&*segment.region, address.wrapping_add(segment.bias)))
    }

    pub fn is_full(&self) -> bool {
        self.0.values().len() >= MAX_SEGMENTS
    }

    pub fn bytes(&self) -> usize {
        self.0.values().map(|segment| segment.region.content.bytes()).sum()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::sources::process::Content;

    #[test]
    fn finds_the_running_test_in_its_own_file() {
        let mut space = AddressSpace::default();
        space.fill_gaps(Mapping::all_of(std::process::id()));
        let address = (finds_the_running_test_in_its_own_file as fn() as usize) as u64;
        let (region, _) = space.find(address).unwrap();
        let executable = std::env::current_exe().unwrap();
        assert!(matches!(&region.content, Content::File(file) if file.path == executable));
        assert!(space.find((&raw const address) as u64).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn each_address_shows_what_was_last_mapped_there(
            mappings in prop::collection::vec((0..40_u64, 1..20_u64, 0..1000_u64), 0..12),
        ) {
            let (mut space, mut offsets) = (AddressSpace::default(), [None; 64]);
            for (start, length, offset) in mappings {
                space.map(Mapping::new(start..start + length, offset, ([0, 0], 1), b"/file"));
                for at in 0..length {
                    offsets[usize::try_from(start + at).unwrap()] = Some(offset + at);
                }
            }
            for (address, expected) in (0..).zip(offsets) {
                prop_assert_eq!(space.find(address).map(|(_, offset)| offset), expected);
            }
        }
    }
}
