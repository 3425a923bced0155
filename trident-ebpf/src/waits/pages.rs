//! Whether the page that a thread waits for is a remote file's, where no argument names that file.
//!
//! The task does not point to the page or to the fault, and a tracepoint would tax every fault on
//! the node. But the kernel keeps a struct for either on the thread's own stack. So the stack is
//! searched downwards from the user's registers, and a candidate counts only if the pointers in it
//! lead back to this thread.

use trident_ebpf::wait;

use super::files::{of_file, remote_or};
use crate::kernel::{Pointer, Task};

/// Words in one batch, and the batches that are searched: 4 KiB of the stack.
const BATCH: u64 = 32;
const BATCHES: u64 = 16;
/// In place of a kind of wait.
const NOT_HERE: u32 = u32::MAX;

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
    search_stack(task.registers(), task.address(), 0)
}

/// Looks for a fault in the address space `memory`, or if that is zero for a wait on a page.
#[inline(always)]
fn search_stack(top: u64, task: u64, memory: u64) -> u32 {
    for batch in 0..BATCHES {
        let found = search_batch(top.wrapping_sub(batch * BATCH * 8), task, memory);
        if found != NOT_HERE {
            return found;
        }
    }
    wait::SLEEP
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn search_batch(top: u64, task: u64, memory: u64) -> u32 {
    for index in 1..=BATCH {
        let found = examine_word(top.wrapping_sub(index * 8), task, memory);
        if found != NOT_HERE {
            return found;
        }
    }
    NOT_HERE
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn examine_word(address: u64, task: u64, memory: u64) -> u32 {
    if memory == 0 { as_page_waiter(address, task) } else { as_fault(address, memory) }
}

/// A `vm_fault` names an area of this address space, and a page within that area.
#[inline(always)]
fn as_fault(fault: u64, memory: u64) -> u32 {
    let area = word(fault, at!(fault_area));
    if area.cast_signed() >= 0 || word(area, at!(area_memory)) != memory {
        return NOT_HERE;
    }
    let page = word(fault, at!(fault_address));
    if page % 4096 != 0 || page < word(area, at!(area_start)) || page >= word(area, at!(area_end)) {
        return NOT_HERE;
    }
    if of_file(word(area, at!(area_file))) == wait::REMOTE_FILE {
        wait::REMOTE_FILE
    } else {
        wait::SLEEP
    }
}

/// A `wait_page_queue` names this task, and is in a list, which one left by an earlier wait is not.
#[inline(always)]
fn as_page_waiter(waiter: u64, task: u64) -> u32 {
    if word(waiter, at!(waiter_task)) != task {
        return NOT_HERE;
    }
    let entry = waiter.wrapping_add(at!(waiter_entry).into());
    let next = word(entry, 0);
    if next == entry || word(next, 8) != entry {
        return NOT_HERE;
    }
    let mapping = word(word(waiter, at!(waiter_page)), at!(page_mapping));
    let inode = word(mapping, at!(mapping_inode));
    remote_or(Pointer(word(inode, at!(inode_super)) as *const u8), wait::SLEEP)
}
