//! Tells what a thread waits for when no readable argument names the file: in a page fault, on a
//! page of a file, or in the `poll` of a thread other than the current one.
//!
//! The `task_struct` points to none of these, and a tracepoint would slow every fault on the node.
//! But the kernel keeps a struct for each on the thread's kernel stack. So that stack is searched
//! downwards from the user's registers, and a candidate counts only if its pointers lead back to
//! this thread.

use trident_ebpf::wait;

use super::files::{of_file, remote_or};
use crate::kernel::{Pointer, Task};

/// Words in one batch, and the batches that are searched: 4 KiB of the stack.
const BATCH: u64 = 32;
const BATCHES: u64 = 16;
/// Returned instead of a kind of wait when the struct is not at the addresses searched.
const NOT_HERE: u32 = u32::MAX;
/// Values of `sought`. Any other value is an address space, in which a fault is sought.
const PAGE: u64 = 0;
const POLLED_SOCKET: u64 = 1;

#[inline(always)]
fn word(address: u64, offset: u32) -> u64 {
    Pointer::<false>(address as *const u8).read(offset)
}

/// For a thread that is outside any system call.
#[inline(always)]
pub fn of_fault(task: Task<false>) -> u32 {
    match word(task.address(), at!(task_memory)) {
        // A kernel thread.
        0 => wait::SLEEP,
        memory => search_stack(task.registers(), task.address(), memory),
    }
}

/// For a thread that is in an I/O wait, within a call that reads or writes back a file's pages.
#[inline(always)]
pub fn of_page(task: Task<false>) -> u32 {
    search_stack(task.registers(), task.address(), PAGE)
}

/// For a thread in `poll` or `select`. The kernel keeps only the first nine or so files on the
/// stack.
#[inline(always)]
pub fn of_polled(task: Task<false>) -> u32 {
    search_stack(task.registers(), task.address(), POLLED_SOCKET)
}

#[inline(always)]
fn search_stack(top: u64, task: u64, sought: u64) -> u32 {
    for batch in 0..BATCHES {
        let found = search_batch(top.wrapping_sub(batch * BATCH * 8), task, sought);
        if found != NOT_HERE {
            return found;
        }
    }
    wait::SLEEP
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn search_batch(top: u64, task: u64, sought: u64) -> u32 {
    for index in 1..=BATCH {
        let found = examine_word(top.wrapping_sub(index * 8), task, sought);
        if found != NOT_HERE {
            return found;
        }
    }
    NOT_HERE
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn examine_word(address: u64, task: u64, sought: u64) -> u32 {
    match sought {
        PAGE => as_page_waiter(address, task),
        POLLED_SOCKET => as_polled_socket(address, task),
        memory => as_fault(address, memory),
    }
}

/// A `vm_fault` names an area of this address space, and a page within that area.
#[inline(always)]
fn as_fault(fault: u64, memory: u64) -> u32 {
    let area = word(fault, at!(fault_area));
    if area.cast_signed() >= 0 || word(area, at!(area_memory)) != memory {
        return NOT_HERE;
    }
    let page = word(fault, at!(fault_address));
    if !page.is_multiple_of(4096)
        || page < word(area, at!(area_start))
        || page >= word(area, at!(area_end))
    {
        return NOT_HERE;
    }
    if of_file(word(area, at!(area_file))) == wait::REMOTE_FILE {
        wait::REMOTE_FILE
    } else {
        wait::SLEEP
    }
}

/// Rules out the stale entries that earlier waits have left on the stack.
#[inline(always)]
fn is_in_a_list(entry: u64) -> bool {
    let next = word(entry, 0);
    next != entry && word(next, 8) == entry
}

/// A `poll_table_entry` leads to this task, and is in its file's list.
#[inline(always)]
fn as_polled_socket(polled: u64, task: u64) -> u32 {
    let is_match = word(word(polled, at!(polled_queues)), at!(queues_task)) == task
        && is_in_a_list(polled.wrapping_add(at!(polled_entry).into()))
        && of_file(word(polled, at!(polled_file))) == wait::SOCKET;
    if is_match { wait::SOCKET } else { NOT_HERE }
}

/// A `wait_page_queue` names this task, and is in the page's list.
#[inline(always)]
fn as_page_waiter(waiter: u64, task: u64) -> u32 {
    if word(waiter, at!(waiter_task)) != task
        || !is_in_a_list(waiter.wrapping_add(at!(waiter_entry).into()))
    {
        return NOT_HERE;
    }
    let mapping = word(word(waiter, at!(waiter_page)), at!(page_mapping));
    let inode = word(mapping, at!(mapping_inode));
    remote_or(Pointer(word(inode, at!(inode_super)) as *const u8), wait::SLEEP)
}
