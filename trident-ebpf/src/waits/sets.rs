//! Whether a set of descriptors, as `poll`, `select` or `epoll` waits on it, holds an IP socket.
//!
//! A set is searched in batches, each by a global function, which the verifier checks only once.
//! The longer a search took, the longer its answer serves, so that it costs a thread little.

use aya_ebpf::helpers::bpf_probe_read_user;
use trident_ebpf::wait;

use super::{
    Answer,
    files::{Table, of_file},
};
use crate::kernel::{Pointer, Task};

/// Together they cover 1,024 descriptors, which is all that `select` can name.
const BATCH: u32 = 32;
const BATCHES: u32 = 32;
/// In place of a position in a tree.
const NOT_FOUND: u64 = 0;
const FOUND: u64 = 1;
/// A position in a tree is a node's address, with in its low bits the children that are done.
const LEFT_DONE: u64 = 1;
const BOTH_DONE: u64 = 2;
/// The members of `struct rb_node` after its parent.
const RIGHT: u32 = 8;
const LEFT: u32 = 16;

#[inline(always)]
fn answer(found: bool, batches: u32) -> Answer {
    Answer(if found { wait::SOCKET } else { wait::SLEEP }, 1 + 4 * batches)
}

#[inline(always)]
fn search(count: u32, has_socket: impl Fn(u32) -> u32) -> Answer {
    for batch in 0..BATCHES {
        let found = has_socket(batch * BATCH) != 0;
        if found || (batch + 1) * BATCH >= opaque(count) {
            return answer(found, batch);
        }
    }
    answer(false, BATCHES)
}

/// Keeps the compiler from making one bound of two, of which older verifiers lose track.
#[inline(always)]
fn opaque(value: u32) -> u32 {
    // SAFETY: a reference is valid to read.
    unsafe { core::ptr::read_volatile(&raw const value) }
}

/// Reads onto the task's own stack, which no kernel takes a lock to check: see `sampler::send`.
#[inline(always)]
fn user_word(address: u64) -> Option<u32> {
    // SAFETY: the helper takes any address.
    unsafe { bpf_probe_read_user(address as *const u32) }.ok()
}

#[inline(always)]
pub fn of_poll(entries: u64, count: u32) -> Answer {
    search(count, |first| polled_socket(entries, first, count))
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn polled_socket(entries: u64, first: u32, count: u32) -> u32 {
    let table = Table::of(Task::current());
    for step in 0..BATCH {
        let index = first.wrapping_add(step);
        if index >= opaque(count) {
            break;
        }
        // A `struct pollfd` starts with its descriptor.
        let descriptor = user_word(entries.wrapping_add(u64::from(index) * 8)).unwrap_or(u32::MAX);
        if of_file(table.file(descriptor)) == wait::SOCKET {
            return 1;
        }
    }
    0
}

#[inline(always)]
pub fn of_select(count: u32, readers: u64, writers: u64) -> Answer {
    search(count, |first| selected_socket(readers, writers, first, count))
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn selected_socket(readers: u64, writers: u64, first: u32, count: u32) -> u32 {
    let bits =
        |set: u64| if set == 0 { 0 } else { user_word(set + u64::from(first / 8)).unwrap_or(0) };
    let chosen = bits(readers) | bits(writers);
    let table = Table::of(Task::current());
    for step in 0..BATCH {
        let descriptor = first.wrapping_add(step);
        if descriptor >= opaque(count) {
            break;
        }
        if opaque(chosen) >> step & 1 != 0 && of_file(table.file(descriptor)) == wait::SOCKET {
            return 1;
        }
    }
    0
}

#[inline(always)]
pub fn of_epoll(task: Task<false>, descriptor: u32) -> Answer {
    let mut position = epoll_root(task, descriptor);
    for batch in 0..BATCHES {
        position = walk_batch(position);
        if position <= FOUND {
            return answer(position == FOUND, batch);
        }
    }
    answer(false, BATCHES)
}

#[inline(never)]
fn epoll_root(task: Task<false>, descriptor: u32) -> u64 {
    let file = Pointer::<false>(Table::of(task).file(descriptor) as *const u8);
    Pointer::<false>(file.read(at!(file_private))).read(at!(epoll_root))
}

/// Each node takes two steps at most: one down to it, and one up from it.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn walk_batch(mut position: u64) -> u64 {
    for _ in 0..2 * BATCH {
        if position <= FOUND {
            break;
        }
        position = walk_step(position);
    }
    position
}

/// Each of an instance's items starts with its node.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn walk_step(position: u64) -> u64 {
    let (address, done) = (position & !3, position & 3);
    let node = Pointer::<false>(address as *const u8);
    if done == 0 && of_file(node.read(at!(epitem_file))) == wait::SOCKET {
        return FOUND;
    }
    let left: u64 = if done == 0 { node.read(LEFT) } else { 0 };
    let child: u64 = if left == 0 && done <= LEFT_DONE { node.read(RIGHT) } else { left };
    if child != 0 {
        return child;
    }
    match node.read::<u64>(0) & !3 {
        0 => NOT_FOUND,
        parent if Pointer::<false>(parent as *const u8).read::<u64>(LEFT) == address => {
            parent | LEFT_DONE
        }
        parent => parent | BOTH_DONE,
    }
}
