//! Divides a thread's time between the application and MPI's operations, by samples.
//!
//! A tick charges the CPU time since the previous tick to the place where it finds the thread. The
//! time off the CPU is known exactly, and goes to the place where the thread was when it left.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::bpf_perf_event_value;
use aya_ebpf::helpers::generated::bpf_perf_prog_read_value;
use aya_ebpf::programs::PerfEventContext;
use trident_ebpf::mpi::{APPLICATION, Key, SAMPLED_POLLS, code, shape, stage, total};

use super::{Caller, global_method};
use crate::kernel;
use crate::maps::add;

impl Caller {
    #[inline(always)]
    pub fn last_operation(&self) -> u64 {
        let signature = self.thread.signature;
        if self.thread.entry.stack == 0 {
            APPLICATION
        } else if signature.shape() == shape::POLL && self.rank.polls_sampled != 0 {
            SAMPLED_POLLS.into()
        } else {
            signature.operation().into()
        }
    }

    /// Charges the time up to a sample that has found the thread at `place`.
    #[inline(always)]
    pub fn account(&mut self, context: &PerfEventContext, place: u64, is_tick: bool) {
        let mut value = bpf_perf_event_value { counter: 0, enabled: 0, running: 0 };
        let size = size_of_val(&value) as u32;
        // SAFETY: the pointer is the program's context, and the buffer has the size given.
        if unsafe { bpf_perf_prog_read_value(context.as_ptr().cast(), &raw mut value, size) } == 0 {
            // A per-thread event runs only while its thread does, so its running time is CPU time.
            self.settle(place, value.running, is_tick.into());
        }
    }
}

global_method! {
    /// The operation that the thread is in, or `APPLICATION`. `running` is a kind of `code`.
    mpi_place fn place(caller, running, is_in_kernel) {
        let last = caller.last_operation();
        let is_mpi = running == code::LIBRARY || running == code::SUPPORT;
        // `MPI_Init` and `MPI_Finalize` run the code of many other libraries.
        let is_lifetime = matches!(caller.thread.signature.shape(), shape::INIT | shape::FINALIZE);
        Some(if last == APPLICATION {
            APPLICATION
        } else if (running != code::APPLICATION || is_lifetime) && caller.may_be_in_call() == 1 {
            last
        } else if is_in_kernel != 0 && caller.code_at(caller.thread.now.address) == code::LIBRARY {
            // The thread is in the trap of its next call's probe. Each call is charged one trap.
            last
        } else if is_mpi && caller.rank.polls_sampled != 0 {
            SAMPLED_POLLS.into()
        } else {
            APPLICATION
        })
    }
}

global_method! {
    mpi_settle fn settle(caller, place, cpu_ns, is_tick) {
        let now = kernel::monotonic_ns();
        let before = caller.thread.clocks;
        if before.sampled_ns != 0 {
            let on_cpu = cpu_ns.saturating_sub(before.sampled_cpu_ns);
            caller.charge((now - before.sampled_ns).saturating_sub(on_cpu));
        }
        let is_first = caller.rank.first_thread == caller.thread.tid.into();
        if is_first && place == APPLICATION && caller.rank.stage == stage::STARTING {
            caller.rank.stage = stage::RUNNING;
        }
        let clocks = &mut caller.thread.clocks;
        (clocks.sampled_ns, clocks.sampled_cpu_ns, clocks.place) = (now, cpu_ns, place);
        clocks.was_timed = (is_first && caller.rank.stage == stage::RUNNING).into();
        if is_tick != 0 {
            clocks.ticked_cpu_ns = cpu_ns;
            caller.charge(cpu_ns.saturating_sub(before.ticked_cpu_ns));
        }
        None
    }
}

global_method! {
    /// Charges time to the place where the last sample found the thread.
    mpi_charge fn charge(caller, ns) {
        let clocks = caller.thread.clocks;
        let timed = if clocks.was_timed == 0 { 0 } else { ns };
        if clocks.place == APPLICATION {
            add(&mut caller.rank.application_ns, timed);
        } else {
            add(&mut caller.rank.mpi_ns, timed);
            let key = Key { operation: clocks.place as u16, ..caller.key(total::CALLS, 0) };
            caller.add_totals(&key, [0, ns]);
        }
        None
    }
}
