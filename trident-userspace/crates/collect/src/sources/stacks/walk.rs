//! Unwinds a trace into the sites of its call path.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use aya::maps::{self, MapData};
use bytemuck::Zeroable;
use sys::Plain;
use trident_ebpf::stacks::{
    PAGE, Page, Trace, USUAL_PAGES, WANTED_PAGES, WANTING_THREADS, Wanted, kind,
};
use trident_mpi::WRAPPER_FILE;
use trident_symbols::{BlockingPool, Code, End, Registers, Sampled, Unwinder};

use super::backlog::DeferredSample;
use super::binaries::{Binaries, Lookup};
use super::processes::{Processes, Program};
use super::tally::{
    INTERRUPTED, KERNEL, OUTSIDE_NAMESPACE, Origin, Site, TRUNCATED, ThreadKey, UNMAPPED,
};
use crate::sources::process::{Change, Changes, Content, Watch};

/// A walk normally takes microseconds. Time beyond this is charged to the user's budget.
const SLOW_WALK: Duration = Duration::from_millis(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);

pub struct Walker {
    changes: Changes,
    processes: Processes,
    binaries: Binaries,
    pool: BlockingPool,
    page_requests: PageRequests,
    unwinder: Unwinder,
    swept: Duration,
}

impl Walker {
    pub fn new(watches: Vec<Watch>, map: maps::HashMap<MapData, u32, Plain<Wanted>>) -> Self {
        let page_requests = PageRequests { map, pages: HashMap::new(), has_new: false };
        let (changes, processes, binaries, pool, unwinder, swept) = Default::default();
        let mut walker =
            Self { changes, processes, binaries, pool, page_requests, unwinder, swept };
        walker.watch(watches);
        walker
    }

    pub fn watch(&mut self, watches: Vec<Watch>) {
        self.changes.add(watches);
        self.processes.apply(Change::Lost, Duration::ZERO);
    }

    /// Applies the changes up to `time`. All earlier traces must have been walked. Returns whether
    /// pages have been requested since the last call.
    pub fn catch_up(&mut self, time: u64) -> bool {
        self.changes.read();
        self.advance(time);
        std::mem::take(&mut self.page_requests.has_new)
    }

    fn advance(&mut self, time: u64) {
        let now = Duration::from_nanos(time);
        while let Some(change) = self.changes.next(time) {
            if let Change::Exited { tid, .. } | Change::Executed { pid: tid } = change {
                self.page_requests.remove(tid);
            }
            self.processes.apply(change, now);
        }
        if now > self.swept + SWEEP_INTERVAL {
            self.swept = now;
            self.processes.sweep(now);
            self.binaries.sweep(now);
        }
    }

    /// Fills `path`, from the innermost site, and returns the sampled thread. If a binary has not
    /// been read yet, the error holds what [`Self::retry`] needs.
    pub fn walk(
        &mut self,
        trace: &Trace,
        pages: &[Page],
        path: &mut Vec<Site>,
    ) -> Result<ThreadKey, Box<DeferredSample>> {
        self.advance(trace.time_ns);
        start_path(trace, path);
        let mut is_whole = !path.is_empty();
        let pc = Registers::of(&trace.registers).pc;
        // `io_uring` workers have an address space, but never run user code.
        let has_code = trace.has_user_mode != 0 && pc != 0;
        // A process outside our pid namespace has pid 0, so procfs and perf cannot identify it.
        if has_code && trace.pid == 0 {
            path.push(Site::new(&OUTSIDE_NAMESPACE, 0));
            is_whole = false;
        }
        let process = (has_code && trace.pid != 0)
            .then(|| self.processes.sampled(trace, &mut self.changes, &mut self.pool));
        let thread = thread_of(trace, process.as_ref().map(|process| &process.program));
        // During `execve`, the user registers still belong to the old program.
        let Some(process) =
            process.filter(|process| path.is_empty() || !process.has_no_code_at(pc))
        else {
            path.extend((!is_whole).then(|| Site::new(&TRUNCATED, 0)));
            return Ok(thread);
        };
        let program = process.program.clone();
        let (tid, pointer) = (trace.tid, trace.registers[Registers::STACK_WORD]);
        let read = (trace.kind == kind::BLOCKED)
            .then(|| self.pool.run(trace.user[0], move || read_stack(tid, pointer)).done());
        let read = read.flatten();
        let pages = read.as_deref().unwrap_or(pages);
        if self.unwind(trace, pages, &program, true, path) {
            Ok(thread)
        } else {
            Err(DeferredSample::new(trace, pages, program).into())
        }
    }

    /// Like [`Self::walk`]. Without `may_wait`, it uses only the binaries read so far.
    pub fn retry(
        &mut self,
        DeferredSample { trace, pages, program, .. }: &DeferredSample,
        may_wait: bool,
        path: &mut Vec<Site>,
    ) -> Option<ThreadKey> {
        start_path(trace, path);
        self.unwind(trace, pages, program, may_wait, path).then(|| thread_of(trace, Some(program)))
    }

    /// Appends the user-mode sites. Returns false if `may_wait` is set and a retry may get further.
    fn unwind(
        &mut self,
        trace: &Trace,
        pages: &[Page],
        program: &Program,
        may_wait: bool,
        path: &mut Vec<Site>,
    ) -> bool {
        let user = trace.user[0];
        let may_interpret = !self.pool.is_over_budget(user);
        let (binaries, pool) = (&mut self.binaries, &mut self.pool);
        let mut walk =
            Walk { trace, pages, program, binaries, pool, path, may_wait, is_incomplete: false };
        let start = sys::thread_time();
        let end = self.unwinder.walk(Registers::of(&trace.registers), may_interpret, &mut walk);
        let is_incomplete = walk.is_incomplete || (!may_interpret && end != End::Whole);
        if let Some(excess) = sys::thread_time().checked_sub(start + SLOW_WALK) {
            self.pool.charge(user, excess);
        }
        if is_incomplete && may_wait {
            return false;
        }
        if let End::Needs(address) = end {
            // After a large frame the next may be as large, so only one page is requested.
            let is_near = |page: &Page| address.wrapping_sub(page.address) < 3 * PAGE;
            self.page_requests.add(trace.tid, address, pages.iter().any(is_near));
        }
        if end != End::Whole {
            path.push(Site::new(&TRUNCATED, 0));
        }
        true
    }
}

fn thread_of(trace: &Trace, program: Option<&Program>) -> ThreadKey {
    let rank = program.and_then(|program| program.identity.as_ref()?.rank);
    ThreadKey { pid: trace.pid, tid: trace.tid, comm: trace.comm, rank }
}

/// Resets `path` to the trace's kernel sites.
fn start_path(trace: &Trace, path: &mut Vec<Site>) {
    path.clear();
    let all = &trace.kernel[..trace.kernel.len().min(trace.kernel_frames as usize)];
    let (origin, frames) = match (trace.kind, trace.kernel_address) {
        (kind::RUNNING, 0) => (&KERNEL, all),
        (_, 0) => (&INTERRUPTED, all),
        (_, sampled) => {
            if let Some(depth) = all.iter().position(|address| *address == sampled) {
                (&KERNEL, &all[depth..])
            } else {
                // Interrupts were off at the sample, so the frames are from a little later.
                path.push(Site::new(&KERNEL, sampled));
                (&INTERRUPTED, all)
            }
        }
    };
    // Step back from a return address into the call instruction.
    let site = |(depth, address): (usize, &u64)| {
        Site::new(origin, address.wrapping_sub((depth > 0).into()))
    };
    path.extend(frames.iter().enumerate().map(site));
}

/// Reads the stack of a blocked thread. The read itself can block.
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
    pool: &'a mut BlockingPool,
    path: &'a mut Vec<Site>,
    may_wait: bool,
    /// Whether the walk has met a binary that has not been read yet.
    is_incomplete: bool,
}

impl Sampled for Walk<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let start = address & !(PAGE - 1);
        let page = self.pages.iter().find(|page| page.address == start && start != 0)?;
        address.is_multiple_of(8).then(|| page.words[(address % PAGE / 8) as usize])
    }

    fn code<T>(&mut self, address: u64, is_frame: bool, inspect: impl FnOnce(Code) -> T) -> T {
        let Trace { pid, tid, user, time_ns, .. } = *self.trace;
        let Program { space, identity, generated } = self.program;
        let mut push =
            |origin, address| self.path.extend(is_frame.then(|| Site::new(origin, address)));
        let Some((region, offset)) = space.find(address) else {
            push(&UNMAPPED, 0);
            return inspect(Code::Unknown);
        };
        let now = Duration::from_nanos(time_ns);
        let (identity, may_wait) = (identity.as_ref(), self.may_wait);
        let lookup = Lookup { identity, ids: [pid, tid], address, now, may_wait };
        let Some(loaded) = self.binaries.find(region, &lookup, self.pool, &mut self.is_incomplete)
        else {
            if let (None, Some(identity)) = (generated.get(), identity) {
                let (root, inner) = (identity.root.clone(), identity.inner_pid);
                let find = move || Some((root.temporary().ok()?, inner));
                if let Some(map) = self.pool.run(user[0], find).done() {
                    generated.get_or_init(|| Origin::Generated(map).into());
                }
            }
            push(generated.get().unwrap_or(&UNMAPPED), address);
            return inspect(Code::Generated);
        };
        let is_read = matches!(*loaded.origin, Origin::File(..));
        // Hide our MPI wrapper where it only forwards a call.
        let is_wrapper =
            matches!(&region.content, Content::File(file) if file.path.ends_with(WRAPPER_FILE));
        let is_frame = is_frame && (self.path.is_empty() || !is_wrapper);
        self.path
            .extend(is_frame.then(|| Site::new(&loaded.origin, if is_read { offset } else { 0 })));
        // Some JIT compilers map their code from a file that is not an ELF binary.
        inspect(loaded.table.as_ref().map_or(Code::Generated, |table| Code::File(table, offset)))
    }
}

/// How many pages are requested at once where frames are small.
const DENSE_PAGES: u64 = 32;

/// Asks the kernel program to copy the pages that a thread's unwinding lacked in later samples.
/// These are the middle of a very deep stack, or the pages of another stack.
struct PageRequests {
    map: maps::HashMap<MapData, u32, Plain<Wanted>>,
    /// The requested pages of each thread, oldest first.
    pages: HashMap<u32, VecDeque<u64>>,
    /// Whether a request has been added since this was last cleared.
    has_new: bool,
}

impl PageRequests {
    fn add(&mut self, tid: u32, address: u64, is_dense: bool) {
        if self.pages.len() >= WANTING_THREADS as usize
            && !self.pages.contains_key(&tid)
            && let Some(&other) = self.pages.keys().next()
        {
            self.remove(other);
        }
        let (pages, first) = (self.pages.entry(tid).or_default(), address & !(PAGE - 1));
        if pages.contains(&first) {
            return;
        }
        pages.extend(
            (0..if is_dense { DENSE_PAGES } else { 1 }).map(|page| first.wrapping_add(page * PAGE)),
        );
        pages.drain(..pages.len().saturating_sub(WANTED_PAGES));
        self.has_new = true;
        let addresses = std::array::from_fn(|index| pages.get(index).copied().unwrap_or(0));
        // If this fails, the thread's paths merely stay truncated.
        let _ =
            self.map.insert(tid, Plain(Wanted { count: pages.len() as u64, pages: addresses }), 0);
    }

    fn remove(&mut self, tid: u32) {
        if self.pages.remove(&tid).is_some() {
            let _ = self.map.remove(&tid);
        }
    }
}
