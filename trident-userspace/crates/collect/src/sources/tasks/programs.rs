//! Loads the kernel programs for one target, attaches them, and runs the flush.
//!
//! Nothing is pinned, so programs, links, maps and counters all end when our descriptors close.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicU8, Ordering};
use std::{io, thread};

use anyhow::{Context, Result, anyhow, ensure};
use aya::maps::{HashMap, Map, MapData, PerCpuArray};
use aya::programs::{BtfTracePoint, Iter, KProbe, PerfEvent, RawTracePoint};
use aya::{Ebpf, EbpfLoader, Endianness};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sys::{Plain, Shared};
use trident_ebpf::stacks::{PAGE, WANTING_THREADS};
use trident_ebpf::{
    Constants, Cpu, EVENT_BYTES_PER_OWNER, Offsets, Owner, PIDS_PER_PAGE, SETUP_BATCH, Settings,
    Slotless, request, scope,
};

use super::layout::Capacity;
use super::offsets::{Hook, TOO_OLD};
use super::{calls, operands};
use crate::host::btf::Ids;
use crate::jobs::Target;
use crate::sources::mpi::MapSizes;

/// The kernel's `PID_MAX_LIMIT`; `pid_max` can be raised to it at any time.
pub const MAX_PIDS: u32 = 1 << 22;

/// What each CPU is doing, as the kernel programs last recorded it.
pub struct CpuStates {
    map: PerCpuArray<MapData, Plain<Cpu>>,
    /// The numbers of the CPUs that `map` lists.
    pub possible: Vec<u32>,
}

impl CpuStates {
    pub fn new(programs: &mut Programs, possible: Vec<u32>) -> Result<Self> {
        Ok(Self { map: programs.take("CPUS")?, possible })
    }

    pub fn read(&self) -> Result<Vec<(u32, Cpu)>> {
        let states = self.map.get(&0, 0)?;
        Ok(self.possible.iter().copied().zip(states.iter().map(|state| state.0)).collect())
    }
}

/// The flush program, which userspace runs on a CPU to cut its slice or change its counter set.
pub struct Flush(OwnedFd);

impl Flush {
    /// Runs the program on `cpu`, by interrupting it. Returns false if the CPU is offline.
    pub fn on(&self, cpu: u32, arguments: [u64; 3]) -> Result<bool> {
        match sys::run_program(self.0.as_fd(), Some(cpu), arguments) {
            Ok(()) => Ok(true),
            Err(error) if error.raw_os_error() == Some(libc::ENXIO) => Ok(false),
            Err(error) => {
                Err(error).with_context(|| format!("cannot run a program on CPU {cpu}; {TOO_OLD}"))
            }
        }
    }

    /// Call this before cutting or rotating, as the scheduler's clock drifts from the programs'.
    pub fn set_clock(&self) -> Result<()> {
        // This makes the scheduler update its clock (`task_sched_runtime`).
        sys::thread_time();
        Ok(sys::run_program(self.0.as_fd(), None, [request::SET_CLOCK, 0, 0])?)
    }

    /// A function that a child calls to make itself the job.
    pub fn join_hook(&self) -> io::Result<impl Fn() -> io::Result<()> + Send + Sync + use<>> {
        let program = self.0.try_clone()?;
        Ok(move || sys::run_program(program.as_fd(), None, [request::JOIN, 0, 0]))
    }
}

pub struct Programs {
    pub ebpf: Ebpf,
    pub constants: Constants,
}

impl Programs {
    /// Creates the maps. Nothing runs yet.
    pub fn create(
        settings: &Settings,
        offsets: &Offsets,
        capacity: Capacity,
        cpus: u32,
        mpi: MapSizes,
    ) -> Result<Self> {
        let slots = capacity.slots();
        let tallies = slots.checked_mul(settings.tallies_per_slot.max(settings.rows_per_slot));
        ensure!(tallies.is_some(), "--max-tasks is too large for so many events; lower it");
        let member_pages =
            if settings.scope == scope::PROCESSES { MAX_PIDS / PIDS_PER_PAGE } else { 1 };
        let event_bytes =
            (settings.discovers * capacity.owners).max(1) * u32::try_from(EVENT_BYTES_PER_OWNER)?;
        let sized = |entries: u32| if settings.wait_period_ns == 0 { 1 } else { entries };
        let calls = calls::tables();
        let log_level = log::max_level() as u8;
        let constants = Constants { settings: *settings, offsets: *offsets };
        let ebpf = bare_loader()?
            .override_global("CALLS", &calls, true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("SLOTS", slots)
            .map_max_entries("ROWS", slots * settings.rows_per_slot)
            .map_max_entries("TALLIES", (slots * settings.tallies_per_slot).max(1))
            .map_max_entries("JOB_OVERFLOWS", capacity.owners + 1)
            .map_max_entries("TASKS", capacity.threads)
            .map_max_entries("FREE_SLOTS", capacity.threads)
            .map_max_entries("TARGETS", capacity.owners)
            .map_max_entries("FREE_OWNERS", capacity.owners)
            .map_max_entries("CGROUP_EVENTS", event_bytes.next_power_of_two())
            .map_max_entries("MEMBERS", member_pages)
            .map_max_entries("TRACES", sized(cpus.next_power_of_two().clamp(16, 256) << 20))
            .map_max_entries("WANTED", sized(WANTING_THREADS))
            .map_max_entries("LOST", sized(capacity.owners + 1))
            .map_max_entries("MPI_RANKS", mpi.ranks)
            .map_max_entries("MPI_THREAD_RANKS", mpi.threads)
            .map_max_entries("MPI_THREADS", mpi.threads)
            .map_max_entries("MPI_REQUESTS", mpi.entries)
            .map_max_entries("MPI_TOTALS", mpi.entries)
            .map_max_entries("MPI_TRACE", mpi.trace_bytes)
            .load(&operands::object(&constants)?)
            .map_err(explain)?;
        let Some(Map::PerfEventArray(map)) = ebpf.map("COUNTERS") else {
            return Err(missing("COUNTERS"));
        };
        let counters = (cpus * settings.counters_per_cpu).max(1);
        sys::resize_perf_array(map.fd().as_fd(), "COUNTERS", counters).map_err(explain)?;
        let Some(Map::Array(map)) = ebpf.map("SLOTLESS") else { return Err(missing("SLOTLESS")) };
        sys::make_tables(map.fd().as_fd(), "SLOTLESS", 1, size_of::<Slotless>().try_into()?)
            .map_err(explain)?;
        if settings.wait_period_ns != 0 {
            let Some(Map::Array(map)) = ebpf.map("BUFFERS") else { return Err(missing("BUFFERS")) };
            sys::make_buffers(map.fd().as_fd(), "BUFFERS", cpus, PAGE.try_into()?)
                .map_err(explain)?;
        }
        Ok(Self { ebpf, constants })
    }

    /// Has the verifier check the programs that this target needs, and fills the maps.
    pub fn load(&mut self, target: &Target, capacity: Capacity, types: &Ids) -> Result<Flush> {
        self.verify(target, types)?;
        let stock = self.unattached("trident_setup")?;
        let first = capacity.first_thread();
        for top in (first + 1..=capacity.slots()).rev().step_by(SETUP_BATCH as usize) {
            sys::run_program(stock.as_fd(), None, [first.into(), top.into(), 0])
                .map_err(explain)?;
        }
        if let Target::Cgroups(cgroups) = target {
            let map = self.ebpf.map_mut("TARGETS").ok_or_else(|| missing("TARGETS"))?;
            let mut targets: HashMap<_, u64, Owner> = map.try_into()?;
            cgroups.ids().zip(1..).try_for_each(|(id, owner)| targets.insert(id, owner, 0))?;
        }
        self.loaded("trident_flush")?.map(Flush).ok_or_else(|| missing("trident_flush"))
    }

    /// Verifying takes most of the start-up, so a second thread does half. The programs that need
    /// BTF all load on one thread, as each holds its own BTF for a while.
    fn verify(&mut self, target: &Target, types: &Ids) -> Result<()> {
        let mut all: BTreeMap<_, _> = self.ebpf.programs_mut().collect();
        let mut take = |name| all.remove(name).ok_or_else(|| missing(name));
        let raw = hooks(target).filter(|(.., typed)| !typed).map(|(name, ..)| *name);
        let raw: Vec<_> = raw.chain(["trident_flush"]).map(&mut take).collect::<Result<_>>()?;
        thread::scope(|scope| {
            let others = thread::Builder::new().spawn_scoped(scope, || -> Result<()> {
                for program in raw {
                    <&mut RawTracePoint>::try_from(program)?.load().map_err(explain)?;
                }
                Ok(())
            })?;
            for &(name, tracepoint, _) in hooks(target).filter(|(.., typed)| *typed) {
                let typedef =
                    types.typedef(&format!("btf_trace_{tracepoint}")).with_context(|| {
                        format!("the kernel has no tracepoint {tracepoint}; {TOO_OLD}")
                    })?;
                let typedef = aya::Btf::parse(&typedef, Endianness::default())?;
                let program = <&mut BtfTracePoint>::try_from(take(name)?)?;
                program.load(tracepoint, &typedef).map_err(explain)?;
            }
            // A command has no threads yet.
            if !matches!(target, Target::Command(_)) {
                load_visitor(take("trident_sleepers")?.try_into()?, types)?;
            }
            others.join().unwrap_or_else(|panic| resume_unwind(panic))
        })
    }

    /// The descriptor of a program, if it has been loaded.
    pub fn loaded(&self, name: &str) -> Result<Option<OwnedFd>> {
        let program = self.ebpf.program(name).ok_or_else(|| missing(name))?;
        Ok(program.fd().ok().map(|fd| fd.as_fd().try_clone_to_owned()).transpose()?)
    }

    /// Attaches the programs. From here on, tasks are counted.
    pub fn attach(&mut self, target: &Target) -> Result<()> {
        for &(name, tracepoint, typed) in hooks(target) {
            if typed {
                program::<BtfTracePoint>(&mut self.ebpf, name)?.attach().map_err(explain)?;
            } else {
                let program = program::<RawTracePoint>(&mut self.ebpf, name)?;
                program.attach(tracepoint).map_err(explain)?;
            }
        }
        if let Target::Tree(tree) = target {
            let Some(Map::Array(members)) = self.ebpf.map("MEMBERS") else {
                return Err(missing("MEMBERS"));
            };
            let members = Shared::<AtomicU8>::map(members.fd().as_fd(), MAX_PIDS as usize)?;
            tree.mark_members(|pid| members[pid as usize].swap(1, Ordering::SeqCst) == 0)?;
        }
        Ok(())
    }

    /// From here on, a slot records the high-water mark of each address space that its thread ends.
    /// Call this before any map is taken.
    pub fn attach_releases(&mut self, hooks: [Hook; 2]) -> Result<()> {
        ensure!(self.constants.offsets.memory.task_memory != 0, "its memory's size is not known");
        for hook in hooks {
            match hook {
                Hook::Tracepoint(name) => {
                    let program = program::<RawTracePoint>(&mut self.ebpf, "trident_release")?;
                    program.fd().map(drop).or_else(|_| program.load())?;
                    program.attach(name)?;
                }
                Hook::Function(name) => {
                    let program = program::<KProbe>(&mut self.ebpf, "trident_release_probe")?;
                    program.fd().map(drop).or_else(|_| program.load())?;
                    program.attach(name, 0)?;
                }
            }
        }
        Ok(())
    }

    /// Loads a program for events that take samples.
    pub fn sampler(&mut self, name: &str) -> Result<OwnedFd> {
        let program = program::<PerfEvent>(&mut self.ebpf, name)?;
        program.load().map_err(explain)?;
        Ok(program.fd()?.as_fd().try_clone_to_owned()?)
    }

    /// From here on, call stacks are copied for sampled waits and for a hardware event's overflows.
    pub fn attach_interrupt(&mut self) -> Result<()> {
        let tracepoint = if cfg!(target_arch = "aarch64") { "ipi_exit" } else { "irq_work_exit" };
        let program = program::<RawTracePoint>(&mut self.ebpf, "trident_interrupt")?;
        program.load().map_err(explain)?;
        Ok(program.attach(tracepoint).map(drop)?)
    }

    /// Loads a program that visits tasks.
    pub fn visitor(&mut self, name: &str, types: &Ids) -> Result<OwnedFd> {
        let program = program::<Iter>(&mut self.ebpf, name)?;
        load_visitor(program, types)?;
        Ok(program.fd()?.as_fd().try_clone_to_owned()?)
    }

    /// Takes a map as one of aya's types. Call this only after the programs are loaded.
    pub fn take<M: TryFrom<Map, Error = aya::maps::MapError>>(&mut self, name: &str) -> Result<M> {
        Ok(self.ebpf.take_map(name).ok_or_else(|| missing(name))?.try_into()?)
    }

    /// Takes an array for its descriptor.
    pub fn take_data(&mut self, name: &str) -> Result<MapData> {
        match self.ebpf.take_map(name) {
            Some(Map::Array(data) | Map::PerfEventArray(data)) => Ok(data),
            _ => Err(missing(name)),
        }
    }

    /// Loads a program that only userspace runs.
    pub fn unattached(&mut self, name: &str) -> Result<OwnedFd> {
        let program = program::<RawTracePoint>(&mut self.ebpf, name)?;
        program.load().map_err(explain)?;
        Ok(program.fd()?.as_fd().try_clone_to_owned()?)
    }
}

/// `EbpfLoader::new` parses all of the kernel's BTF if it can open it, which would double our peak
/// memory and start-up time for relocations that the object does not have.
fn bare_loader<'a>() -> Result<EbpfLoader<'a>> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..limit })?;
    let loader = EbpfLoader::new();
    setrlimit(Resource::Nofile, limit)?;
    Ok(loader)
}

/// Each program to attach, its tracepoint, and whether it takes typed arguments.
fn hooks(
    target: &Target,
) -> impl Iterator<Item = &'static (&'static str, &'static str, bool)> + use<> {
    let of_target: &[_] = match target {
        Target::Cgroups(_) => &[("trident_moved", "cgroup_attach_task", false)],
        Target::Tree(_) | Target::Command(_) => &[("trident_fork", "sched_process_fork", true)],
        Target::Node => &[],
        Target::Jobs(_) => &[
            ("trident_rmdir", "cgroup_rmdir", false),
            ("trident_mkdir", "cgroup_mkdir", false),
            ("trident_moved", "cgroup_attach_task", false),
        ],
    };
    of_target.iter().chain(&[
        ("trident_request", "block_getrq", false),
        ("trident_hotplug", "cpuhp_exit", false),
        ("trident_switch", "sched_switch", true),
    ])
}

fn load_visitor(program: &mut Iter, types: &Ids) -> Result<()> {
    let function = types.function("bpf_iter_task").context(TOO_OLD)?;
    program.load("task", &aya::Btf::parse(&function, Endianness::default())?).map_err(explain)
}

fn program<'a, P>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut aya::programs::Program, Error = aya::programs::ProgramError>,
{
    Ok(ebpf.program_mut(name).ok_or_else(|| missing(name))?.try_into()?)
}

pub fn missing(name: &str) -> anyhow::Error {
    anyhow!("the BPF object has no {name}; rebuild it with `cargo xtask build-ebpf`")
}

/// Adds the remedy. The verifier's log can run to megabytes, so only its end is kept.
fn explain(error: impl Into<anyhow::Error>) -> anyhow::Error {
    let error = error.into();
    let errno = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
    let remedy = match errno {
        Some(libc::EPERM) => {
            "that takes CAP_BPF and CAP_PERFMON outside any user namespace, no lockdown in confidentiality mode, \
             and before Linux 5.11 enough locked memory (`ulimit -l`)"
        }
        Some(libc::ENOMEM | libc::E2BIG) => "lower --max-tasks, or count fewer events",
        Some(libc::EMFILE | libc::ENFILE) => "raise the limit on open files (`ulimit -n`)",
        _ => TOO_OLD,
    };
    let text = format!("{error:#}");
    log::debug!("{text}");
    let lines: Vec<&str> = text.lines().collect();
    anyhow!(
        "the kernel refused the BPF programs; {remedy}\n{}",
        lines[lines.len().saturating_sub(8)..].join("\n")
    )
}
