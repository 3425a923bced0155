//! At the entry and the return of each probed MPI function, and at a tick of each thread's clock.

use aya_ebpf::{
    EbpfContext,
    helpers::{bpf_get_current_pid_tgid, generated::bpf_get_attach_cookie},
    macros::{perf_event, uprobe, uretprobe},
    programs::{PerfEventContext, ProbeContext, RetProbeContext},
};
use trident_ebpf::mpi::{Probe, shape, stage};

use crate::{
    constants::constant,
    kernel::Task,
    maps::add,
    ranks::{
        Caller, MPI_ENLISTED,
        accounts::at,
        arguments::{Registers, was_abandoned},
        messages::NO_MESSAGE,
        mpich::is_question,
    },
};

#[inline(always)]
fn tid() -> u32 {
    if constant!(SETTINGS.nested_pids) == 0 {
        bpf_get_current_pid_tgid() as u32
    } else {
        Task::current().visible_tid()
    }
}

#[inline(always)]
fn probe(registers: Registers) -> Probe {
    // SAFETY: it is the program's context.
    Probe(unsafe { bpf_get_attach_cookie(registers.0) })
}

/// A call that is deeper in the stack than one that goes on is part of that. One at the same depth
/// takes its place: that one has ended in a jump to it, or its return was never seen.
#[uprobe]
#[expect(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn trident_call(context: ProbeContext) -> u32 {
    let registers = Registers(context.as_ptr());
    let probe = probe(registers);
    let Some(mut caller) = Caller::find(probe.rank(), tid()) else { return 0 };
    add(&mut caller.rank.probed, 1);
    if probe.shape() == shape::POLL {
        add(&mut caller.rank.polls, 1);
    } else if is_question(probe) {
        add(&mut caller.rank.questions, 1);
    }
    // The probes of these may have been taken off while it was inside.
    let outer = caller.thread.probe;
    let may_be_over =
        is_question(outer) || outer.shape() == shape::POLL && caller.rank.polls_sampled != 0;
    if registers.stack() < caller.thread.stack
        && !may_be_over
        && !was_abandoned(caller.thread.stack)
    {
        return 0;
    }
    if caller.thread.window.weight != 0 {
        caller.close_window();
    }
    caller.settle(at::ENTRY);
    let (rank, thread) = (&mut *caller.rank, &mut *caller.thread);
    (thread.stack, thread.probe, thread.entered_ns) = (registers.stack(), probe, thread.settled_ns);
    if rank.stage == stage::SILENT {
        (rank.stage, rank.first_thread) = (stage::RUNNING, thread.tid.into());
    }
    match probe.shape() {
        shape::INIT => (rank.stage, rank.init_ns) = (stage::STARTING, [thread.entered_ns, 0]),
        shape::FINALIZE => rank.stage = stage::FINALIZED,
        shape::PLAIN | shape::POLL => {}
        _ => registers.save(&mut thread.arguments),
    }
    if probe.shape() == shape::FREE
        && let Some(handle) = caller.handle_out()
    {
        caller.forget(handle);
    }
    0
}

#[uretprobe]
#[expect(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn trident_return(context: RetProbeContext) -> u32 {
    let registers = Registers(context.as_ptr());
    let probe = probe(registers);
    let Some(mut caller) = Caller::find(probe.rank(), tid()) else { return 0 };
    if caller.thread.stack != registers.stack_at_entry() || caller.thread.probe.0 != probe.0 {
        return 0;
    }
    if caller.is_open_mpi() && caller.rank.groups_at == 0 {
        caller.find_world();
    }
    caller.thread.message = NO_MESSAGE;
    if registers.has_succeeded() {
        caller.interpret();
    }
    caller.settle(at::RETURN);
    caller.thread.stack = 0;
    let now = caller.thread.settled_ns;
    if !is_question(probe) {
        let between = core::mem::take(&mut caller.thread.between);
        caller.trace(now - caller.thread.entered_ns, between);
    }
    if probe.shape() == shape::INIT {
        (caller.rank.stage, caller.rank.init_ns[1]) = (stage::RUNNING, now);
        caller.thread.was_running = 1;
    }
    if caller.rank.stage == stage::RUNNING {
        caller.choose_window();
    }
    0
}

/// It comes only in user mode, so never within the other two.
#[perf_event]
#[expect(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn trident_tick(context: PerfEventContext) -> u32 {
    let tid = tid();
    // SAFETY: an entry that is removed meanwhile stays readable.
    let enlisted = unsafe { MPI_ENLISTED.get(tid) };
    let Some(mut caller) = enlisted.and_then(|own| Caller::find(own.rank as u16, tid)) else {
        return 0;
    };
    let is_outside = caller.thread.stack == 0 && caller.rank.stage == stage::RUNNING;
    let address = Registers(context.as_ptr()).address();
    let is_polling =
        is_outside && caller.rank.polls_sampled != 0 && caller.is_polling(address) != 0;
    caller.settle(if is_polling { at::POLLING_TICK } else { at::TICK });
    let mut weight = caller.thread.window.weight;
    if weight != 0 && !is_polling {
        caller.close_window();
    }
    // A thread that makes no calls has one long stretch.
    if caller.thread.entered_ns == 0 {
        weight = caller.rank.one_in.min(1);
    }
    if weight != 0 && is_outside {
        caller.open_window(weight);
    }
    // The kernel is to write no sample of its own.
    0
}
