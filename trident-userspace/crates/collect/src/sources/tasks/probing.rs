//! Loads the programs of `--mpi`.
//!
//! aya has no links for many uprobes at once, and one link for each probe would take a grace period
//! to close. So the probe is relocated a second time, against aya's maps, and loaded by hand.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, anyhow};
use aya::maps::Map;
use aya_obj::Object;

use super::layout::Layout;
use super::operands;
use super::programs::{Programs, missing};
use crate::host::btf::Ids;
use crate::sources::mpi::{MapSizes, ProbeMaps, Probes, WatchedProcesses};

/// Call this before any map is taken. The census loads even on kernels too old for the probes.
pub fn load(programs: &mut Programs, types: &Ids) -> (Result<WatchedProcesses>, Result<Probes>) {
    (programs.visitor("trident_list", types).map(WatchedProcesses::new), load_probes(programs))
}

fn load_probes(programs: &mut Programs) -> Result<Probes> {
    let mut object = Object::parse(&operands::object(&programs.constants)?)?;
    let features = aya::features().btf().context("the kernel takes no BTF")?;
    let btf = object.fixup_and_sanitize_btf(features)?.ok_or_else(|| missing("BTF"))?;
    let btf = sys::load_btf(&btf.to_bytes())?;
    let definitions = std::mem::take(&mut object.maps);
    let maps =
        definitions.iter().filter_map(|(name, definition)| match programs.ebpf.map(name)? {
            Map::Array(data)
            | Map::HashMap(data)
            | Map::PerCpuArray(data)
            | Map::PerfEventArray(data)
            | Map::RingBuf(data)
            | Map::Stack(data) => Some((name.as_str(), data.fd().as_fd().as_raw_fd(), definition)),
            _ => None,
        });
    let sections = object.functions.keys().map(|(section, _)| *section).collect();
    object.relocate_maps(maps, &sections)?;
    object.relocate_calls(&sections)?;
    let name = "trident_call";
    let program = object.programs.get(name).ok_or_else(|| missing(name))?;
    let function = object.functions.get(&program.function_key()).ok_or_else(|| missing(name))?;
    let mut log = vec![0; if log::log_enabled!(log::Level::Debug) { 1 << 24 } else { 0 }];
    let call =
        sys::load_probe(function, &program.license, btf.as_fd(), &mut log).map_err(|error| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
            log::debug!("{}", log.to_string_lossy());
            anyhow!("it refused {name}: {error}")
        })?;
    Ok(Probes {
        call,
        tick: programs.sampler("trident_tick")?,
        leave: programs.sampler("trident_leave")?,
    })
}

pub fn feed(
    programs: &mut Programs,
    probes: Probes,
    layout: &Layout,
    sizes: MapSizes,
) -> Result<ProbeMaps> {
    let rows = if layout.core_rows.is_empty() { 0 } else { layout.counter_sets.len() };
    Ok(ProbeMaps {
        probes,
        sizes,
        ranks: programs.take_data("MPI_RANKS")?,
        thread_ranks: programs.take("MPI_THREAD_RANKS")?,
        threads: programs.take("MPI_THREADS")?,
        requests: programs.take("MPI_REQUESTS")?,
        totals: programs.take("MPI_TOTALS")?,
        trace: programs.take("MPI_TRACE")?,
        rows: (0..rows).map(|row| layout.placed(row)).collect(),
    })
}
