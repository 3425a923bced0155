//! Reads a thread's count of instructions, on the counter that a collector has opened for it.

use core::cell::Cell;
use core::mem::forget;
use core::sync::atomic::Ordering::Acquire;
use core::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use super::arch;
use super::system::{self, Descriptor, nr, pointer, syscall};

/// The start of `perf_event_mmap_page`.
#[repr(C)]
struct Page {
    _versions: [u32; 2],
    sequence: AtomicU32,
    /// The counter's number plus one, or zero while it is not running.
    index: AtomicU32,
    offset: AtomicU64,
    _times: [u64; 2],
    capabilities: AtomicU64,
    width: AtomicU16,
}

pub struct Counter {
    /// The counter's page, if user mode may read the counter directly.
    page: Cell<Option<&'static Page>>,
    /// Otherwise the counter's descriptor plus one.
    descriptor: Cell<usize>,
    last: Cell<u64>,
}

impl Counter {
    pub fn take(&self, counter: Descriptor) {
        const USER_MAY_READ: u64 = 4;
        const COPY_CLOSE_ON_EXEC: usize = 1030;
        /// A program that closes all its descriptors is unlikely to reuse one this high soon.
        const OUT_OF_THE_WAY: usize = 768;
        let page = counter.map(system::page_bytes(), system::READ);
        // SAFETY: the page stays mapped until `close`.
        self.page.set(page.map(|page| unsafe { &*(page as *const Page) }));
        if self.page.get().is_none_or(|page| page.capabilities.load(Acquire) & USER_MAY_READ == 0) {
            self.close();
            // SAFETY: the call takes only numbers.
            let copy =
                unsafe { syscall(nr::FCNTL, [counter.0, COPY_CLOSE_ON_EXEC, OUT_OF_THE_WAY]) };
            let kept = copy.map_or(counter, Descriptor);
            self.descriptor.set(kept.0 + 1);
            forget(kept);
        }
    }

    pub fn close(&self) {
        if let Some(page) = self.page.take() {
            // SAFETY: nothing refers to the page any more.
            let _ = unsafe { syscall(nr::MUNMAP, [pointer(page), system::page_bytes()]) };
        }
        drop(self.descriptor.take().checked_sub(1).map(Descriptor));
    }

    /// Zero without a counter. The value never decreases.
    #[inline]
    pub fn read(&self) -> u64 {
        let mut count = 0_u64;
        if let Some(page) = self.page.get() {
            count = page.read();
        } else if let Some(descriptor) = self.descriptor.get().checked_sub(1) {
            // SAFETY: the buffer has the size given.
            let _ = unsafe { syscall(nr::READ, [descriptor, pointer(&raw mut count), 8]) };
        }
        self.last.set(self.last.get().max(count));
        self.last.get()
    }
}

impl Page {
    #[inline]
    fn read(&self) -> u64 {
        loop {
            let sequence = self.sequence.load(Acquire);
            let mut count = self.offset.load(Acquire);
            if let Some(number) = self.index.load(Acquire).checked_sub(1) {
                let unused = 64 - u32::from(self.width.load(Acquire));
                // SAFETY: the page says that user mode may read the counter.
                let raw = unsafe { arch::read_counter(number) } as i64;
                count = count.wrapping_add_signed(raw.wrapping_shl(unused).wrapping_shr(unused));
            }
            if self.sequence.load(Acquire) == sequence {
                return count;
            }
        }
    }
}
