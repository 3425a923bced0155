//! `--mpi`: interprets the calls that the probes on a rank's MPI library see.
//!
//! These programs need Linux 6.6, whose global functions take pointers. They run in the rank's own
//! thread and can be preempted, so they keep nothing per CPU.

pub mod arguments;
pub mod handles;
pub mod messages;
pub mod open_mpi;
pub mod stack;
pub mod time;
pub mod walk;
pub mod window;

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC, BPF_NOEXIST, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, RingBuf};
use trident_ebpf::mpi::{Call, Key, Message, Rank, Thread, rank_of, with_rank};
use trident_mpi::signature::Signature;

use crate::kernel;
use crate::maps::{add, entry};

#[map]
static MPI_RANKS: Array<Rank> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// The number of the rank of each thread that is sampled.
#[map]
pub static MPI_THREAD_RANKS: HashMap<u32, u16> = HashMap::with_max_entries(1, 0);
#[map]
static MPI_THREADS: HashMap<u64, Thread> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
static MPI_REQUESTS: HashMap<u64, Message> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
static MPI_TOTALS: HashMap<Key, [u64; 2]> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
static MPI_TRACE: RingBuf = RingBuf::with_byte_size(1, 0);

/// The initial state of a thread, which is too large to build on the BPF stack.
// SAFETY: it consists of integers.
static NEW_THREAD: Thread = unsafe { core::mem::zeroed() };

/// The state of a thread, and that of its rank.
pub struct Caller {
    pub rank: &'static mut Rank,
    pub thread: &'static mut Thread,
}

impl Caller {
    /// Adds the thread to the map if it is new.
    #[inline(always)]
    pub fn find(number: u16, tid: u32) -> Option<Self> {
        let (rank, key) =
            (entry(MPI_RANKS.get_ptr_mut(number.into()))?, with_rank(number, tid.into()));
        if let Some(thread) = entry(MPI_THREADS.get_ptr_mut(key)) {
            return Some(Self { rank, thread });
        }
        #[expect(
            clippy::needless_borrows_for_generic_args,
            reason = "a copy would be on the stack"
        )]
        let _ = MPI_THREADS.insert(key, &NEW_THREAD, 0);
        let Some(thread) = entry(MPI_THREADS.get_ptr_mut(key)) else {
            add(&mut rank.lost_entries, 1);
            return None;
        };
        (thread.signature, thread.tid) = (Signature(with_rank(number, 0)), tid);
        Some(Self { rank, thread })
    }

    /// Rebuilds a `Caller` in a global function, where the verifier requires tests for null.
    #[inline(always)]
    pub fn at(rank: *mut Rank, thread: *mut Thread) -> Option<Self> {
        // SAFETY: the pointers come from another `Caller`.
        unsafe {
            Some(Self {
                rank: opaque_pointer(rank).as_mut()?,
                thread: opaque_pointer(thread).as_mut()?,
            })
        }
    }

    #[inline(always)]
    pub fn set_busy(&mut self, is_busy: bool) {
        // SAFETY: a reference is valid to write. The compiler moves no access across `opaque_pointer`.
        unsafe { opaque_pointer(&raw mut self.thread.is_busy).write_volatile(is_busy.into()) };
        opaque_pointer(&raw mut *self.thread);
    }

    #[inline(always)]
    fn number(&self) -> u16 {
        rank_of(self.thread.signature.0)
    }

    /// The key of a total of the thread's last operation.
    #[inline(always)]
    pub fn key(&self, what: u32, number: u32) -> Key {
        let (rank, operation) = (self.number(), self.thread.signature.operation());
        Key { number, epoch: self.rank.epoch as u32, rank, operation, what }
    }

    #[inline(always)]
    fn totals(&mut self, key: &Key) -> Option<&'static mut [u64; 2]> {
        entry(MPI_TOTALS.get_ptr_mut(key)).or_else(|| {
            let _ = MPI_TOTALS.insert(key, [0; 2], BPF_NOEXIST.into());
            let totals = entry(MPI_TOTALS.get_ptr_mut(key));
            add(&mut self.rank.lost_entries, totals.is_none().into());
            totals
        })
    }

    #[inline(always)]
    pub fn add_totals(&mut self, key: &Key, amounts: [u64; 2]) {
        if let Some(totals) = self.totals(key) {
            add(&mut totals[0], amounts[0]);
            add(&mut totals[1], amounts[1]);
        }
    }

    #[inline(always)]
    pub fn request(&self, handle: u64) -> Option<&'static mut Message> {
        entry(MPI_REQUESTS.get_ptr_mut(with_rank(self.number(), handle)))
    }

    /// Stores the thread's message for a persistent request, unless one is stored already. If the
    /// map is full, the request's starts count as unknown.
    #[inline(always)]
    pub fn remember(&self, handle: u64) {
        let key = with_rank(self.number(), handle);
        let _ = MPI_REQUESTS.insert(key, self.thread.message, BPF_NOEXIST.into());
    }

    #[inline(always)]
    pub fn forget(&self, handle: u64) {
        let _ = MPI_REQUESTS.remove(with_rank(self.number(), handle));
    }

    /// Sends the call that the thread is entering to the trace, with its message.
    #[inline(always)]
    pub fn trace(&mut self) {
        if self.rank.is_traced == 0 {
            return;
        }
        let Thread { signature, tid, message, .. } = *self.thread;
        // Creating a persistent request moves no message.
        let Message { bytes, peer, .. } =
            if signature.has(Signature::PERSISTENT) { messages::NO_MESSAGE } else { message };
        let start_ns = kernel::monotonic_ns();
        let (rank, operation) = (self.number(), signature.operation());
        let call = Call { start_ns, bytes, peer, tid, rank, operation };
        if MPI_TRACE.output::<Call>(call, BPF_RB_NO_WAKEUP.into()).is_err() {
            add(&mut self.rank.untraced_calls, 1);
        }
    }
}

/// Keeps the compiler from concluding anything about a value.
#[inline(always)]
fn opaque_pointer<T>(mut pointer: *mut T) -> *mut T {
    // SAFETY: the instruction changes nothing.
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) pointer) };
    pointer
}

/// Defines a method of [`Caller`] as a global function, which the verifier checks only once.
macro_rules! global_method {
    ($(#[$meta:meta])* $symbol:ident fn $name:ident($this:ident $(, $argument:ident)*) $body:block) => {
        impl Caller {
            $(#[$meta])*
            #[inline(always)]
            pub fn $name(&mut self $(, $argument: u64)*) -> u64 {
                #[unsafe(no_mangle)]
                #[inline(never)]
                extern "C" fn $symbol(
                    rank: *mut trident_ebpf::mpi::Rank,
                    thread: *mut trident_ebpf::mpi::Thread
                    $(, $argument: u64)*
                ) -> u64 {
                    #[inline(always)]
                    #[allow(clippy::unnecessary_wraps, reason = "most bodies can fail")]
                    fn body($this: &mut Caller $(, $argument: u64)*) -> Option<u64> $body
                    Caller::at(rank, thread)
                        .and_then(|mut caller| body(&mut caller $(, $argument)*))
                        .unwrap_or(trident_ebpf::mpi::UNKNOWN)
                }
                $symbol(self.rank, self.thread $(, $argument)*)
            }
        }
    };
}
pub(crate) use global_method;

/// Turns a result of a [`global_method`] back into an `Option`.
#[inline(always)]
pub fn known(value: u64) -> Option<u64> {
    (value != trident_ebpf::mpi::UNKNOWN).then_some(value)
}
