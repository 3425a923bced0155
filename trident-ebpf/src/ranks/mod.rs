//! `--mpi`: what the probes on a rank's MPI library make of its calls.
//!
//! These programs need Linux 6.6, whose global functions take pointers. They run in the rank's own
//! thread and can be preempted, so they keep nothing per CPU.

pub mod accounts;
pub mod arguments;
pub mod messages;
pub mod mpich;
pub mod open_mpi;
pub mod walk;
pub mod window;

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC, BPF_NOEXIST, BPF_RB_NO_WAKEUP},
    macros::map,
    maps::{Array, HashMap, PerfEventArray, RingBuf},
};
use trident_ebpf::mpi::{Call, Enlisted, Handle, Key, Rank, Thread, owned};

use crate::maps::{add, entry};

#[map]
static MPI_RANKS: Array<Rank> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static MPI_ENLISTED: HashMap<u32, Enlisted> = HashMap::with_max_entries(1, 0);
#[map]
static MPI_COUNTERS: PerfEventArray<u32> = PerfEventArray::new(0);
#[map]
static MPI_THREADS: HashMap<u64, Thread> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
static MPI_HANDLES: HashMap<u64, Handle> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
static MPI_TOTALS: HashMap<Key, [u64; 3]> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
static MPI_TRACE: RingBuf = RingBuf::with_byte_size(1, 0);

/// Too large for the stack.
// SAFETY: it is plain integers.
static NEW_THREAD: Thread = unsafe { core::mem::zeroed() };

/// A thread, with its rank.
pub struct Caller {
    pub rank: &'static mut Rank,
    pub thread: &'static mut Thread,
}

impl Caller {
    /// Enters the thread if it is new.
    #[inline(always)]
    pub fn find(number: u16, tid: u32) -> Option<Self> {
        let (rank, key) = (entry(MPI_RANKS.get_ptr_mut(number.into()))?, owned(number, tid.into()));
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
        (thread.probe, thread.tid) = (thread.probe.of(number), tid);
        Some(Self { rank, thread })
    }

    /// Within a global function, whose pointers the verifier wants tested.
    #[inline(always)]
    pub fn at(rank: *mut Rank, thread: *mut Thread) -> Option<Self> {
        // SAFETY: they are those of another `Caller`.
        unsafe { Some(Self { rank: opaque(rank).as_mut()?, thread: opaque(thread).as_mut()? }) }
    }

    /// Of the operation that it is in.
    #[inline(always)]
    pub fn key(&self, what: u32, among: u64, number: u32) -> Key {
        let (rank, operation) = (self.thread.probe.rank(), self.thread.probe.operation());
        Key { among, number, epoch: self.rank.epoch as u32, rank, operation, what }
    }

    #[inline(always)]
    pub fn totals(&mut self, key: &Key) -> Option<&'static mut [u64; 3]> {
        entry(MPI_TOTALS.get_ptr_mut(key)).or_else(|| {
            let _ = MPI_TOTALS.insert(key, [0; 3], BPF_NOEXIST.into());
            let totals = entry(MPI_TOTALS.get_ptr_mut(key));
            add(&mut self.rank.lost_entries, totals.is_none().into());
            totals
        })
    }

    #[inline(always)]
    pub fn tally(&mut self, key: &Key, amounts: [u64; 2]) {
        if let Some(totals) = self.totals(key) {
            add(&mut totals[0], amounts[0]);
            add(&mut totals[1], amounts[1]);
        }
    }

    #[inline(always)]
    pub fn handle(&self, handle: u64) -> Option<&'static mut Handle> {
        entry(MPI_HANDLES.get_ptr_mut(owned(self.thread.probe.rank(), handle)))
    }

    #[inline(always)]
    pub fn remember(&mut self, handle: u64, known: &Handle) {
        if MPI_HANDLES.insert(owned(self.thread.probe.rank(), handle), known, 0).is_err() {
            add(&mut self.rank.lost_entries, 1);
        }
    }

    #[inline(always)]
    pub fn forget(&self, handle: u64) {
        let _ = MPI_HANDLES.remove(owned(self.thread.probe.rank(), handle));
    }

    /// Sends the call that it is in to the trace, with its message.
    #[inline(always)]
    pub fn trace(&mut self, ns: u64, application_instructions: u64) {
        if self.rank.is_traced == 0 {
            return;
        }
        let Thread { entered_ns: start_ns, probe, tid, ref message, .. } = *self.thread;
        let (bytes, among, peer) = (message.size, message.among, message.rank as u32);
        let call = Call { start_ns, ns, application_instructions, bytes, among, peer, tid, probe };
        if MPI_TRACE.output::<Call>(call, BPF_RB_NO_WAKEUP.into()).is_err() {
            add(&mut self.rank.untraced_calls, 1);
        }
    }
}

/// Keeps the compiler from concluding anything about a value.
#[inline(always)]
fn opaque<T>(mut pointer: *mut T) -> *mut T {
    // SAFETY: it changes nothing.
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) pointer) };
    pointer
}

/// Defines a method of [`Caller`] as a global function, which the verifier checks only once.
macro_rules! checked_once {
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
pub(crate) use checked_once;

/// The reverse of what [`checked_once`] does to a result.
#[inline(always)]
pub fn known(value: u64) -> Option<u64> {
    (value != trident_ebpf::mpi::UNKNOWN).then_some(value)
}
