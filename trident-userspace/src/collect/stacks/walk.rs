//! From a trace to the sites of its call path.

use std::{fs::File, os::unix::fs::FileExt, time::Duration};

use bytemuck::Zeroable;
use trident_ebpf::stacks::{PAGE, Page, Trace, USUAL_PAGES, kind};

use super::{
    binaries::{Binaries, Visit},
    processes::{Process, Processes},
    tally::{INTERRUPTED, KERNEL, OUTSIDE, Origin, Runner, Site, TRUNCATED, UNMAPPED},
    wanted::Wishes,
};
use crate::{
    collect::process::{Change, Changes, Watch},
    symbols::{Code, End, Errands, Registers, Sampled, Unwinder},
    sys,
};

/// A walk takes microseconds. One that takes this long counts against its user.
const SLOW: Duration = Duration::from_millis(1);
const SWEEP_EVERY: Duration = Duration::from_secs(2);

pub struct Walker {
    changes: Changes,
    processes: Processes,
    binaries: Binaries,
    errands: Errands,
    wishes: Wishes,
    unwinder: Unwinder,
    swept: Duration,
}

impl Walker {
    pub fn new(watches: Vec<Watch>, wishes: Wishes) -> Self {
        let (changes, processes, binaries, errands, unwinder, swept) = Default::default();
        let mut walker = Self { changes, processes, binaries, errands, wishes, unwinder, swept };
        walker.watch(watches);
        walker
    }

    pub fn watch(&mut self, watches: Vec<Watch>) {
        self.changes.add(watches);
        self.processes.apply(Change::Lost, Duration::ZERO);
    }

    /// Call when no trace is left from before `time`. Says whether pages were asked for meanwhile.
    pub fn rest(&mut self, time: u64) -> bool {
        self.changes.read();
        self.advance(time);
        std::mem::take(&mut self.wishes.are_new)
    }

    fn advance(&mut self, time: u64) {
        let now = Duration::from_nanos(time);
        while let Some(change) = self.changes.next(time) {
            if let Change::Exited { tid, .. } | Change::Executed { pid: tid } = change {
                self.wishes.remove(tid);
            }
            self.processes.apply(change, now);
        }
        if now > self.swept + SWEEP_EVERY {
            self.swept = now;
            self.processes.sweep(now);
            self.binaries.sweep(now);
        }
    }

    /// Fills `path` from the innermost site, and says whose it is.
    pub fn walk(&mut self, trace: &Trace, pages: &[Page], path: &mut Vec<Site>) -> Runner {
        let mut runner = Runner { pid: trace.pid, tid: trace.tid, comm: trace.comm, rank: None };
        self.advance(trace.time_ns);
        path.clear();
        let user = trace.user[0];

        add_kernel_sites(trace, path);

        let registers = Registers::of(&trace.registers);
        let mut end = if path.is_empty() { End::Truncated } else { End::Whole };
        // The workers of `io_uring` have memory, but never run in it.
        let has_code = trace.has_user_mode != 0 && registers.pc != 0;
        // Neither procfs nor perf tells such processes apart.
        if has_code && trace.pid == 0 {
            path.push(Site::new(&OUTSIDE, 0));
            end = End::Truncated;
        }
        let process = (has_code && trace.pid != 0)
            .then(|| self.processes.sampled(trace, &mut self.changes, &mut self.errands));
        runner.rank = process.as_ref().and_then(|own| own.identity.as_ref()?.rank);
        // Within `execve`, the registers outlast the program that they are of.
        if let Some(process) = process.filter(|own| path.is_empty() || !own.has_left(registers.pc))
        {
            let (tid, pointer) = (trace.tid, trace.registers[Registers::STACK_WORD]);
            let read = (trace.kind == kind::BLOCKED)
                .then(|| self.errands.run(user, move || read_stack(tid, pointer)).done());
            let read = read.flatten();
            let may_interpret = !self.errands.is_over_budget(user);
            let (binaries, errands) = (&mut self.binaries, &mut self.errands);
            let pages = read.as_deref().unwrap_or(pages);
            let start = sys::thread_time();
            end = self.unwinder.walk(
                registers,
                may_interpret,
                &mut Walk { trace, pages, process, binaries, errands, path },
            );
            if let Some(excess) = sys::thread_time().checked_sub(start + SLOW) {
                self.errands.charge(user, excess);
            }
        }
        if let End::Wants(address) = end {
            // Past a large frame, the next may be as far again.
            let is_near = |page: &Page| address.wrapping_sub(page.address) < 3 * PAGE;
            self.wishes.add(trace.tid, address, pages.iter().any(is_near));
        }
        if end != End::Whole {
            path.push(Site::new(&TRUNCATED, 0));
        }
        runner
    }
}

fn add_kernel_sites(trace: &Trace, path: &mut Vec<Site>) {
    let all = &trace.kernel[..trace.kernel.len().min(trace.kernel_frames as usize)];
    let (origin, frames) = match (trace.kind, trace.kernel_address) {
        (kind::RUNNING, 0) => (&KERNEL, all),
        (_, 0) => (&INTERRUPTED, all),
        (_, sampled) => {
            if let Some(depth) = all.iter().position(|own| *own == sampled) {
                (&KERNEL, &all[depth..])
            } else {
                // Interrupts were off, so the frames are from a little later.
                path.push(Site::new(&KERNEL, sampled));
                (&INTERRUPTED, all)
            }
        }
    };
    // A caller's address lies within its call.
    let site =
        |(depth, own): (usize, &u64)| Site::new(origin, own.wrapping_sub((depth > 0).into()));
    path.extend(frames.iter().enumerate().map(site));
}

/// The stack of a thread that is blocked. It can block too.
fn read_stack(tid: u32, pointer: u64) -> Vec<Page> {
    let Ok(memory) = File::open(format!("/proc/{tid}/mem")) else { return Vec::new() };
    let read = |index: u64| {
        let address = (pointer & !(PAGE - 1)).checked_add(index * PAGE)?;
        let mut page = Page { address, ..Page::zeroed() };
        memory.read_exact_at(bytemuck::bytes_of_mut(&mut page.words), address).ok()?;
        Some(page)
    };
    (0..USUAL_PAGES as u64).map_while(read).collect()
}

struct Walk<'a> {
    trace: &'a Trace,
    pages: &'a [Page],
    process: &'a mut Process,
    binaries: &'a mut Binaries,
    errands: &'a mut Errands,
    path: &'a mut Vec<Site>,
}

impl Sampled for Walk<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let start = address & !(PAGE - 1);
        let page = self.pages.iter().find(|page| page.address == start && start != 0)?;
        address.is_multiple_of(8).then(|| page.words[(address % PAGE / 8) as usize])
    }

    fn code<T>(&mut self, address: u64, is_frame: bool, look: impl FnOnce(Code) -> T) -> T {
        let Trace { pid, tid, user, time_ns, .. } = *self.trace;
        let Process { space, identity, generated, .. } = &mut *self.process;
        let mut push =
            |origin, address| self.path.extend(is_frame.then(|| Site::new(origin, address)));
        let Some((region, offset)) = space.find(address) else {
            push(&UNMAPPED, 0);
            return look(Code::Unknown);
        };
        let now = Duration::from_nanos(time_ns);
        let visit = Visit { identity: identity.as_ref(), ids: [pid, tid], address, now };
        let Some(loaded) = self.binaries.find(region, &visit, self.errands) else {
            if let (None, Some(identity)) = (&generated, identity) {
                let (root, inner) = (identity.root.clone(), identity.inner_pid);
                let find = move || Some((root.temporary().ok()?, inner));
                *generated =
                    self.errands.run(user[0], find).done().map(|map| Origin::Generated(map).into());
            }
            push(generated.as_ref().unwrap_or(&UNMAPPED), address);
            return look(Code::Generated);
        };
        let is_read = matches!(*loaded.origin, Origin::File(..));
        self.path
            .extend(is_frame.then(|| Site::new(&loaded.origin, if is_read { offset } else { 0 })));
        // Some JITs map their code from a file that is no binary.
        look(loaded.table.as_ref().map_or(Code::Generated, |table| Code::File(table, offset)))
    }
}
