//! From a trace to the sites of its call path.

use std::{fs::File, os::unix::fs::FileExt, time::Duration};

use bytemuck::Zeroable;
use trident_ebpf::stacks::{PAGE, Page, Trace, USUAL_PAGES, kind};
use trident_mpi::WRAPPER_FILE;
use trident_symbols::{BlockingPool, Code, End, Registers, Sampled, Unwinder};

use super::{
    backlog::Waiting,
    binaries::{Binaries, Visit},
    processes::{Processes, Program},
    tally::{INTERRUPTED, KERNEL, OUTSIDE, Origin, Runner, Site, TRUNCATED, UNMAPPED},
    wanted::Wishes,
};
use crate::sources::process::{Change, Changes, Content, Watch};

/// A walk takes microseconds. One that takes this long counts against its user.
const SLOW: Duration = Duration::from_millis(1);
const SWEEP_EVERY: Duration = Duration::from_secs(2);

pub struct Walker {
    changes: Changes,
    processes: Processes,
    binaries: Binaries,
    errands: BlockingPool,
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

    /// Fills `path` from the innermost site, and says whose it is. If it is too early for that, the
    /// error has what [`Self::retry`] needs.
    pub fn walk(
        &mut self,
        trace: &Trace,
        pages: &[Page],
        path: &mut Vec<Site>,
    ) -> Result<Runner, Box<Waiting>> {
        self.advance(trace.time_ns);
        start_path(trace, path);
        let mut is_whole = !path.is_empty();
        let pc = Registers::of(&trace.registers).pc;
        // The workers of `io_uring` have memory, but never run in it.
        let has_code = trace.has_user_mode != 0 && pc != 0;
        // Neither procfs nor perf tells such processes apart.
        if has_code && trace.pid == 0 {
            path.push(Site::new(&OUTSIDE, 0));
            is_whole = false;
        }
        let process = (has_code && trace.pid != 0)
            .then(|| self.processes.sampled(trace, &mut self.changes, &mut self.errands));
        let runner = runner(trace, process.as_ref().map(|own| &own.program));
        // Within `execve`, the registers outlast the program that they are of.
        let Some(process) = process.filter(|own| path.is_empty() || !own.has_left(pc)) else {
            path.extend((!is_whole).then(|| Site::new(&TRUNCATED, 0)));
            return Ok(runner);
        };
        let program = process.program.clone();
        let (tid, pointer) = (trace.tid, trace.registers[Registers::STACK_WORD]);
        let read = (trace.kind == kind::BLOCKED)
            .then(|| self.errands.run(trace.user[0], move || read_stack(tid, pointer)).done());
        let read = read.flatten();
        let pages = read.as_deref().unwrap_or(pages);
        if self.unwind(trace, pages, &program, true, path) {
            Ok(runner)
        } else {
            Err(Waiting::new(trace, pages, program).into())
        }
    }

    /// Like [`Self::walk`]. Unless it `may_wait`, it makes do with what has been read.
    pub fn retry(
        &mut self,
        Waiting { trace, pages, program, .. }: &Waiting,
        may_wait: bool,
        path: &mut Vec<Site>,
    ) -> Option<Runner> {
        start_path(trace, path);
        self.unwind(trace, pages, program, may_wait, path).then(|| runner(trace, Some(program)))
    }

    /// Adds the sites of user mode. Returns false if it `may_wait`, and that may give a better path.
    fn unwind(
        &mut self,
        trace: &Trace,
        pages: &[Page],
        program: &Program,
        may_wait: bool,
        path: &mut Vec<Site>,
    ) -> bool {
        let user = trace.user[0];
        let may_interpret = !self.errands.is_over_budget(user);
        let (binaries, errands) = (&mut self.binaries, &mut self.errands);
        let mut walk =
            Walk { trace, pages, program, binaries, errands, path, may_wait, is_early: false };
        let start = sys::thread_time();
        let end = self.unwinder.walk(Registers::of(&trace.registers), may_interpret, &mut walk);
        let is_early = walk.is_early || (!may_interpret && end != End::Whole);
        if let Some(excess) = sys::thread_time().checked_sub(start + SLOW) {
            self.errands.charge(user, excess);
        }
        if is_early && may_wait {
            return false;
        }
        if let End::Wants(address) = end {
            // Past a large frame, the next may be as far again.
            let is_near = |page: &Page| address.wrapping_sub(page.address) < 3 * PAGE;
            self.wishes.add(trace.tid, address, pages.iter().any(is_near));
        }
        if end != End::Whole {
            path.push(Site::new(&TRUNCATED, 0));
        }
        true
    }
}

fn runner(trace: &Trace, program: Option<&Program>) -> Runner {
    let rank = program.and_then(|own| own.identity.as_ref()?.rank);
    Runner { pid: trace.pid, tid: trace.tid, comm: trace.comm, rank }
}

/// Makes `path` the sites in the kernel.
fn start_path(trace: &Trace, path: &mut Vec<Site>) {
    path.clear();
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
    program: &'a Program,
    binaries: &'a mut Binaries,
    errands: &'a mut BlockingPool,
    path: &'a mut Vec<Site>,
    may_wait: bool,
    /// It has met a binary that has not been read yet.
    is_early: bool,
}

impl Sampled for Walk<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let start = address & !(PAGE - 1);
        let page = self.pages.iter().find(|page| page.address == start && start != 0)?;
        address.is_multiple_of(8).then(|| page.words[(address % PAGE / 8) as usize])
    }

    fn code<T>(&mut self, address: u64, is_frame: bool, look: impl FnOnce(Code) -> T) -> T {
        let Trace { pid, tid, user, time_ns, .. } = *self.trace;
        let Program { space, identity, generated } = self.program;
        let mut push =
            |origin, address| self.path.extend(is_frame.then(|| Site::new(origin, address)));
        let Some((region, offset)) = space.find(address) else {
            push(&UNMAPPED, 0);
            return look(Code::Unknown);
        };
        let now = Duration::from_nanos(time_ns);
        let (identity, may_wait) = (identity.as_ref(), self.may_wait);
        let visit = Visit { identity, ids: [pid, tid], address, now, may_wait };
        let Some(loaded) = self.binaries.find(region, &visit, self.errands, &mut self.is_early)
        else {
            if let (None, Some(identity)) = (generated.get(), identity) {
                let (root, inner) = (identity.root.clone(), identity.inner_pid);
                let find = move || Some((root.temporary().ok()?, inner));
                if let Some(map) = self.errands.run(user[0], find).done() {
                    generated.get_or_init(|| Origin::Generated(map).into());
                }
            }
            push(generated.get().unwrap_or(&UNMAPPED), address);
            return look(Code::Generated);
        };
        let is_read = matches!(*loaded.origin, Origin::File(..));
        // Where our MPI wrapper only passes a call on, the path is as it would be without it.
        let is_wrapper =
            matches!(&region.content, Content::File(file) if file.path.ends_with(WRAPPER_FILE));
        let is_frame = is_frame && (self.path.is_empty() || !is_wrapper);
        self.path
            .extend(is_frame.then(|| Site::new(&loaded.origin, if is_read { offset } else { 0 })));
        // Some JITs map their code from a file that is no binary.
        look(loaded.table.as_ref().map_or(Code::Generated, |table| Code::File(table, offset)))
    }
}
