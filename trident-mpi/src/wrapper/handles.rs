//! A hash table of what is known about communicators, windows and persistent requests.
//!
//! Threads may find, add and remove entries at the same time, and one may jump out of a signal
//! handler and never finish. So there is no lock, and a node is never freed, only reused.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};
use core::{iter, ptr, slice};

use super::library::{GroupOf, Handle, Library};
use super::{SingleWriter, libc};

const FREE: u64 = 0;
const BEING_FILLED: u64 = u64::MAX;
const BUCKET_BITS: u32 = 10;

#[derive(Clone, Copy)]
pub enum Class {
    Communicator = 1,
    OwnGroup,
    Window,
    Request,
}

struct Node {
    key: AtomicU64,
    next: *const Node,
    words: [AtomicU64; 3],
}

static BUCKETS: [AtomicPtr<Node>; 1 << BUCKET_BITS] =
    [const { AtomicPtr::new(ptr::null_mut()) }; 1 << BUCKET_BITS];

fn key(class: Class, handle: Handle) -> u64 {
    handle << 3 | class as u64
}

fn bucket(handle: Handle) -> &'static AtomicPtr<Node> {
    &BUCKETS[(handle.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKET_BITS)) as usize]
}

fn nodes(handle: Handle) -> impl Iterator<Item = &'static Node> {
    // SAFETY: nodes are never freed.
    unsafe { iter::successors(bucket(handle).load(Acquire).as_ref(), |node| node.next.as_ref()) }
}

#[inline]
pub fn find(class: Class, handle: Handle) -> Option<[u64; 3]> {
    let node = nodes(handle).find(|node| node.key.get() == key(class, handle))?;
    Some(node.words.each_ref().map(SingleWriter::get))
}

pub fn remember(class: Class, handle: Handle, words: [u64; 3]) -> Option<()> {
    let claim =
        |node: &&Node| node.key.compare_exchange(FREE, BEING_FILLED, AcqRel, Relaxed).is_ok();
    let node = nodes(handle).find(claim).or_else(|| {
        // SAFETY: zeros are a valid node, and no other thread sees it until it is in the bucket.
        let node = unsafe { libc::calloc(1, size_of::<Node>()).cast::<Node>().as_mut()? };
        node.key.set(BEING_FILLED);
        let link = |first: *mut Node| {
            node.next = first;
            Some(&raw mut *node)
        };
        let _ = bucket(handle).fetch_update(Release, Acquire, link);
        Some(&*node)
    })?;
    node.words.iter().zip(words).for_each(|(field, word)| field.set(word));
    node.key.set(key(class, handle));
    Some(())
}

/// Call this before MPI can reuse the handle.
pub fn forget(handle: Handle) {
    for node in nodes(handle) {
        let (stored, members) = (node.key.get(), node.words[0].get());
        if stored != BEING_FILLED && stored >> 3 == handle << 3 >> 3 {
            let was_there = node.key.compare_exchange(stored, FREE, AcqRel, Relaxed).is_ok();
            if was_there && stored != FREE && stored != key(Class::Request, handle) {
                // SAFETY: no call may use a handle while it is being freed.
                unsafe { libc::free(members as _) };
            }
        }
    }
}

/// The group of a communicator or a window.
pub struct Members {
    group_of: GroupOf,
    /// Each member's rank in the world plus one, or zero until that is first needed.
    world_ranks: &'static [AtomicU32],
    /// This process's rank in the group.
    pub rank: Option<u64>,
}

impl Members {
    #[inline]
    pub fn of(library: &Library, group_of: GroupOf) -> Option<Self> {
        let (class, handle) = match group_of {
            GroupOf::Communicator(handle) => (Class::Communicator, handle),
            GroupOf::OwnGroup(handle) => (Class::OwnGroup, handle),
            GroupOf::Window(handle) => (Class::Window, handle),
        };
        let [list, size, rank] = find(class, handle).or_else(|| {
            let words = library.with_group(group_of, |group| {
                let (size, rank) = (library.size(group)?, library.rank(group));
                let list = ptr::NonNull::new(libc::calloc(size as usize, 4))?;
                Some([list.as_ptr() as u64, size.into(), rank.map_or(u64::MAX, u64::from)])
            })?;
            remember(class, handle, words).map(|()| words)
        })?;
        // SAFETY: the list has that size, and stays until the handle is freed.
        let world_ranks = unsafe { slice::from_raw_parts(list as *const AtomicU32, size as usize) };
        Some(Self { group_of, world_ranks, rank: (rank < size).then_some(rank) })
    }

    pub fn size(&self) -> u64 {
        self.world_ranks.len() as u64
    }

    /// `None` for a process of another world, as after `MPI_Comm_spawn`.
    #[inline]
    pub fn world_rank(&self, library: &Library, member: u32, world: Handle) -> Option<u32> {
        let known = self.world_ranks.get(member as usize)?;
        if known.load(Relaxed) == 0 {
            let found =
                library.with_group(self.group_of, |group| library.translate(member, group, world));
            known.store(found.map_or(u32::MAX, |rank| rank + 1), Relaxed);
        }
        Some(known.load(Relaxed)).filter(|stored| *stored != u32::MAX).map(|stored| stored - 1)
    }
}
