//! Runs at the entry of each probed MPI function, at each tick of a rank's thread, and when such a
//! thread leaves its CPU.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use aya_ebpf::macros::{perf_event, uprobe};
use aya_ebpf::programs::{PerfEventContext, ProbeContext};
use trident_ebpf::mpi::{APPLICATION, code, family, rank_of, shape, stage, total};
use trident_mpi::signature::{Role, Signature};

use crate::constants::constant;
use crate::kernel::Task;
use crate::maps::add;
use crate::ranks::arguments::{Registers, user_frame};
use crate::ranks::messages::NO_MESSAGE;
use crate::ranks::window::BY_LENGTH;
use crate::ranks::{Caller, MPI_THREAD_RANKS};

#[inline(always)]
fn tid() -> u32 {
    if constant!(SETTINGS.nested_pids) == 0 {
        bpf_get_current_pid_tgid() as u32
    } else {
        Task::current().visible_tid()
    }
}

#[uprobe]
fn trident_call(context: ProbeContext) -> u32 {
    let registers = Registers(context.as_ptr());
    // SAFETY: the pointer is the program's context.
    let signature = Signature(unsafe { bpf_get_attach_cookie(registers.0) });
    let Some(mut caller) = Caller::find(rank_of(signature.0), tid()) else { return 0 };
    caller.set_busy(true);
    if caller.thread.window.weight != 0 {
        caller.close_window();
    }
    if signature.shape() == shape::MARK {
        caller.thread.signature = signature;
        let weight = registers.first_argument();
        if weight != 0 {
            caller.open_window(weight);
        }
    } else {
        enter(&mut caller, signature, registers);
    }
    caller.set_busy(false);
    0
}

#[inline(always)]
fn enter(caller: &mut Caller, signature: Signature, registers: Registers) {
    add(&mut caller.rank.probed, 1);
    if signature.shape() == shape::POLL {
        add(&mut caller.rank.polls, 1);
    }
    caller.thread.now = registers.at_entry();
    if caller.is_nested(signature.operation().into()) == 1 {
        return;
    }
    if signature.shape() == shape::GENERALIZED_REQUEST {
        caller.rank.has_generalized_requests = 1;
        return;
    }
    if caller.thread.request_at != 0 {
        caller.remember_request();
    }

    let (rank, thread) = (&mut *caller.rank, &mut *caller.thread);
    (thread.signature, thread.entry, thread.message) = (signature, thread.now, NO_MESSAGE);
    if rank.stage == stage::SILENT {
        rank.first_thread = thread.tid.into();
    }
    match signature.shape() {
        shape::INIT => (rank.stage, rank.saw_init) = (stage::STARTING, 1),
        shape::FINALIZE => rank.stage = stage::FINALIZED,
        _ if rank.stage < stage::RUNNING => rank.stage = stage::RUNNING,
        _ => {}
    }
    if caller.has(Role::Out) || matches!(signature.shape(), shape::MESSAGE..=shape::IDLE) {
        registers.save(&mut caller.thread.arguments);
    }
    if caller.is_open_mpi() && caller.rank.groups_at == 0 && signature.shape() != shape::INIT {
        caller.find_world();
    }
    caller.add_totals(&caller.key(total::CALLS, 0), [1, 0]);
    caller.interpret();
    caller.trace();
}

/// The current thread, if userspace samples it as part of a rank.
#[inline(always)]
fn ticking_caller() -> Option<Caller> {
    let tid = tid();
    // SAFETY: an entry that is removed meanwhile stays readable.
    Caller::find(*unsafe { MPI_THREAD_RANKS.get(tid) }?, tid)
}

#[perf_event]
fn trident_tick(context: PerfEventContext) -> u32 {
    let Some(mut caller) = ticking_caller() else { return 0 };
    if caller.rank.family == family::WRAPPED {
        renew_marked_window(&mut caller);
    } else if caller.thread.is_busy != 0 {
        let place = caller.last_operation();
        caller.account(&context, place, true);
    } else {
        caller.thread.now = user_frame();
        let is_in_kernel = Registers(context.as_ptr()).address() != caller.thread.now.address;
        let running = caller.running_code();
        let place = caller.place(running, is_in_kernel.into());
        caller.account(&context, place, true);
        // MPI's internal threads are in no call, but they run MPI's code.
        let is_application =
            place == APPLICATION && running != code::LIBRARY && running != code::SUPPORT;
        if is_application && caller.thread.window.weight != 0 {
            caller.close_window();
        }
        caller.thread.window.weight = 0;
        if is_application && caller.rank.has_windows != 0 && caller.rank.stage == stage::RUNNING {
            caller.open_window(BY_LENGTH);
        }
    }
    // Zero stops the kernel from writing a sample record.
    0
}

/// A window keeps only the counts since its CPU's last cut, so a long one is reopened at each tick.
#[inline(always)]
fn renew_marked_window(caller: &mut Caller) {
    if caller.thread.is_busy != 0 {
        return;
    }
    let mut weight = caller.thread.window.weight;
    if weight != 0 {
        caller.close_window();
    }
    // A thread that makes no MPI calls has one long stretch, which is never marked.
    if caller.thread.signature.shape() != shape::MARK {
        weight = 1;
    }
    if weight != 0 {
        caller.open_window(weight);
    }
}

#[perf_event]
fn trident_leave(context: PerfEventContext) -> u32 {
    let Some(mut caller) = ticking_caller() else { return 0 };
    let place = if caller.thread.is_busy != 0 || caller.thread.entry.stack == 0 {
        caller.last_operation()
    } else {
        caller.thread.now = user_frame();
        let running = caller.running_code();
        caller.place(running, 0)
    };
    caller.account(&context, place, false);
    0
}
