//! Tells whether the descriptors that `poll`, `select` or `epoll` waits on include an IP socket.
//!
//! A set is searched in batches, each by a global function, which the verifier checks only once. A
//! search of 1,000 descriptors takes 0.3 ms, so each CPU gives searches only a share of its time.
//! When that is used up, a thread's last answer for the same set is reused.
//!
//! An `epoll` instance can be a member of a set. The search queues the instances that it meets, and
//! goes through them afterwards.

use aya_ebpf::helpers::bpf_probe_read_user;
use trident_ebpf::{call, wait};

use super::files::{Table, of_file};
use crate::kernel::{self, Pointer, Task};
use crate::maps;

/// The batches cover 1,024 descriptors, which is all that `select` can name.
const BATCH: u32 = 32;
const BATCHES: u32 = 32;
/// Searches may take 1/`SHARE` of a CPU's time, and be `AHEAD_NS` in debt to that budget.
const SHARE: u64 = 200;
const AHEAD_NS: u64 = 500_000_000;
/// This many descriptors are examined when there is neither time left nor an earlier answer.
const MIN_DESCRIPTORS: u32 = 4;
/// Special values of a position in an instance's tree.
const NOT_FOUND: u64 = 0;
const FOUND: u64 = 1;
const NONE_LEFT: u64 = 2;
/// A position is a node's address, whose low bits say which children have been searched.
const LEFT_DONE: u64 = 1;
const BOTH_DONE: u64 = 2;
/// The members of `struct rb_node` after its parent.
const RIGHT: u32 = 8;
const LEFT: u32 = 16;
const ANSWER_BITS: u32 = 10;

/// Earlier answers. Each is a hash of a thread and a set, with the answer in its lowest bit.
static mut ANSWERS: [u64; 1 << ANSWER_BITS] = [0; 1 << ANSWER_BITS];

/// The kind of wait of `task` in a `call` with these arguments. Unless that is `EPOLL`, the task
/// must be the current one.
#[inline(always)]
pub fn of_set(task: Task<false>, call: u8, [first, second, third]: [u64; 3]) -> u32 {
    within_budget(
        task,
        if call == call::SELECT { second } else { first },
        #[inline(always)]
        |limit| {
            let found = match call {
                call::POLL => in_batches(limit.min(second as u32), |from, count| {
                    polled_socket(first, from, count)
                }),
                // At least one whole batch is searched, as the set of `select` is seldom dense.
                call::SELECT => in_batches(limit.max(BATCH).min(first as u32), |from, count| {
                    selected_socket(second, third, from, count)
                }),
                _ => is_socket(Table::of(task).file(first as u32)),
            };
            found || noted_socket(limit)
        },
    )
}

/// Also queues the file if it is an `epoll` instance.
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
        // Only the last four are kept.
        let [first, second, third, _] = cpu.pending_epolls;
        cpu.pending_epolls = [root, first, second, third];
    }
    0
}

/// The kind of wait of `task` on the set that `name` identifies. `has_socket` searches the set, up
/// to the number of descriptors that it is given.
#[inline(always)]
fn within_budget(task: Task<false>, name: u64, has_socket: impl FnOnce(u32) -> bool) -> u32 {
    let Some(cpu) = maps::this_cpu() else { return wait::SLEEP };
    let hash = (task.address() ^ name << 20).wrapping_mul(0x9E37_79B9_7F4A_7C15) & !1;
    // SAFETY: the index is in range, and an answer is one word.
    let found = unsafe {
        let answer = &raw mut ANSWERS[(hash >> (64 - ANSWER_BITS)) as usize];
        let (earlier, start) = (answer.read_volatile(), kernel::monotonic_ns());
        let has_time = cpu.search_debt_until < start + AHEAD_NS;
        if !has_time && earlier & !1 == hash {
            earlier & 1 != 0
        } else {
            cpu.pending_epolls = [NOT_FOUND; 4];
            maps::mark_shared(cpu);
            let found =
                has_socket(opaque(if has_time { BATCH * BATCHES } else { MIN_DESCRIPTORS }));
            if has_time {
                // A longer search means that a hypervisor took the CPU away.
                let cost = (kernel::monotonic_ns() - start).min(1_000_000);
                cpu.search_debt_until = cpu.search_debt_until.max(start) + SHARE * cost;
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

/// Keeps the compiler from merging two loop bounds, which older verifiers then lose track of.
#[inline(always)]
fn opaque(value: u32) -> u32 {
    // SAFETY: a reference is valid to read.
    unsafe { core::ptr::read_volatile(&raw const value) }
}

/// Reads onto the task's kernel stack, which no kernel takes a lock to check: see `sampler::send`.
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

/// Searches the trees of the queued `epoll` instances.
#[inline(always)]
fn noted_socket(limit: u32) -> bool {
    let mut position = NOT_FOUND;
    for _ in 0..BATCHES + 4 {
        position = walk_batch(position, limit);
        if position == FOUND {
            return true;
        } else if position == NONE_LEFT || opaque(limit) <= BATCH {
            break;
        }
    }
    false
}

/// Continues from `position`, or begins the next tree if there is none. Each node takes at most two
/// steps: one down to it, and one up from it.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn walk_batch(mut position: u64, limit: u32) -> u64 {
    if position == NOT_FOUND {
        let Some(cpu) = maps::this_cpu() else { return NONE_LEFT };
        let [root, second, third, fourth] = cpu.pending_epolls;
        if root == NOT_FOUND {
            return NONE_LEFT;
        }
        (position, cpu.pending_epolls) = (root, [second, third, fourth, NOT_FOUND]);
    }
    for step in 0..2 * BATCH {
        if position <= FOUND || step / 2 >= opaque(limit) {
            break;
        }
        position = walk_step(position);
    }
    position
}

/// The address of a node is also that of its `epitem`.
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
