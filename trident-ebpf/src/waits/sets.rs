//! Whether a set of descriptors, as `poll`, `select` or `epoll` waits on it, holds an IP socket.
//!
//! A set is searched in batches, each by a global function, which the verifier checks only once.
//! A search of 1,000 descriptors takes 0.3 ms, so each CPU gives searches only a share of its time.
//! Past that, a thread's last answer for the same set serves again.
//!
//! An `epoll` instance can be a member of a set. The search notes those that it meets, and goes
//! through them afterwards.

use aya_ebpf::helpers::{bpf_ktime_get_ns, bpf_probe_read_user};
use trident_ebpf::{call, wait};

use super::files::{Table, of_file};
use crate::{
    kernel::{Pointer, Task},
    maps,
};

/// Together they cover 1,024 descriptors, which is all that `select` can name.
const BATCH: u32 = 32;
const BATCHES: u32 = 32;
/// Searches take one part in so many of a CPU's time, and can run this far ahead of that.
const SHARE: u64 = 200;
const AHEAD_NS: u64 = 500_000_000;
/// So many descriptors are looked at where there is neither time nor an earlier answer.
const GLANCE: u32 = 4;
/// In place of a position in a tree.
const NOT_FOUND: u64 = 0;
const FOUND: u64 = 1;
const NONE_LEFT: u64 = 2;
/// A position in a tree is a node's address, with in its low bits the children that are done.
const LEFT_DONE: u64 = 1;
const BOTH_DONE: u64 = 2;
/// The members of `struct rb_node` after its parent.
const RIGHT: u32 = 8;
const LEFT: u32 = 16;
const ANSWER_BITS: u32 = 10;

/// Each is a hash of a thread and a set, with the answer in its lowest bit.
static mut ANSWERS: [u64; 1 << ANSWER_BITS] = [0; 1 << ANSWER_BITS];

/// The kind of wait of `task` in a `call` with these arguments. Unless that is `EPOLL`, the task
/// must be the current one.
#[inline(always)]
pub fn of_set(task: Task<false>, call: u8, [first, second, third]: [u64; 3]) -> u32 {
    rationed(
        task,
        if call == call::SELECT { second } else { first },
        #[inline(always)]
        |most| {
            let found = match call {
                call::POLL => in_batches(most.min(second as u32), |from, count| {
                    polled_socket(first, from, count)
                }),
                // A glance takes in a whole batch, as such a set is seldom dense.
                call::SELECT => in_batches(most.max(BATCH).min(first as u32), |from, count| {
                    selected_socket(second, third, from, count)
                }),
                _ => is_socket(Table::of(task).file(first as u32)),
            };
            found || noted_socket(most)
        },
    )
}

/// Notes the file if it is an `epoll` instance.
#[inline(always)]
fn is_socket(file: u64) -> bool {
    let kind = of_file(file);
    if file != 0 && kind == wait::SLEEP {
        note_instance(file);
    }
    kind == wait::SOCKET
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn note_instance(file: u64) -> i32 {
    let instance = Pointer::<false>(Pointer::<false>(file as *const u8).read(at!(file_private)));
    if instance.read::<u64>(at!(epoll_file)) == file
        && let root @ 1.. = instance.read::<u64>(at!(epoll_root))
        && let Some(cpu) = maps::this_cpu()
    {
        // The last four are kept.
        let [first, second, third, _] = cpu.noted_trees;
        cpu.noted_trees = [root, first, second, third];
    }
    0
}

/// The kind of wait of `task` on the set that is known by `name`. `has_socket` searches it, up to
/// the number of descriptors that it is given.
#[inline(always)]
fn rationed(task: Task<false>, name: u64, has_socket: impl FnOnce(u32) -> bool) -> u32 {
    let Some(cpu) = maps::this_cpu() else { return wait::SLEEP };
    let hash = (task.address() ^ name << 20).wrapping_mul(0x9E37_79B9_7F4A_7C15) & !1;
    // SAFETY: the index is in range, an answer is one word, and the helper has no preconditions.
    let found = unsafe {
        let answer = &raw mut ANSWERS[(hash >> (64 - ANSWER_BITS)) as usize];
        let (earlier, start) = (answer.read_volatile(), bpf_ktime_get_ns());
        let has_time = cpu.searches_paid_at < start + AHEAD_NS;
        if !has_time && earlier & !1 == hash {
            earlier & 1 != 0
        } else {
            cpu.noted_trees = [NOT_FOUND; 4];
            maps::lend(cpu);
            let found = has_socket(opaque(if has_time { BATCH * BATCHES } else { GLANCE }));
            if has_time {
                // Any longer, and a hypervisor has taken the CPU away.
                let cost = (bpf_ktime_get_ns() - start).min(1_000_000);
                cpu.searches_paid_at = cpu.searches_paid_at.max(start) + SHARE * cost;
            }
            answer.write_volatile(hash | u64::from(found));
            found
        }
    };
    if found { wait::SOCKET } else { wait::SLEEP }
}

#[inline(always)]
fn in_batches(count: u32, has_socket: impl Fn(u32, u32) -> u32) -> bool {
    for batch in 0..BATCHES {
        if has_socket(batch * BATCH, count) != 0 {
            return true;
        } else if (batch + 1) * BATCH >= opaque(count) {
            break;
        }
    }
    false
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
        if is_socket(table.file(descriptor)) {
            return 1;
        }
    }
    0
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
        if opaque(chosen) >> step & 1 != 0 && is_socket(table.file(descriptor)) {
            return 1;
        }
    }
    0
}

/// Searches the trees of the instances that have been noted.
#[inline(always)]
fn noted_socket(most: u32) -> bool {
    let mut position = NOT_FOUND;
    for _ in 0..BATCHES + 4 {
        position = walk_batch(position, most);
        if position == FOUND {
            return true;
        } else if position == NONE_LEFT || opaque(most) <= BATCH {
            break;
        }
    }
    false
}

/// Begins the next tree if there is no `position`. Each node takes two steps at most: one down to it, and one up from it.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn walk_batch(mut position: u64, most: u32) -> u64 {
    if position == NOT_FOUND {
        let Some(cpu) = maps::this_cpu() else { return NONE_LEFT };
        let [root, second, third, fourth] = cpu.noted_trees;
        if root == NOT_FOUND {
            return NONE_LEFT;
        }
        (position, cpu.noted_trees) = (root, [second, third, fourth, NOT_FOUND]);
    }
    for step in 0..2 * BATCH {
        if position <= FOUND || step / 2 >= opaque(most) {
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
    if done == 0 && is_socket(node.read(at!(epitem_file))) {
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
