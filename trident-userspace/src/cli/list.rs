//! `trident-bpf list`.

use std::path::Path;

use anyhow::Result;
use trident_collect::host::Machine;
use trident_core::catalog::{Catalog, ConfigError, did_you_mean};

use super::doctor::Format;
use super::metrics::Perfmon;
use crate::doctor::Listing;

#[derive(clap::Args)]
pub struct Arguments {
    /// perf's name for a CPU, such as sapphirerapids [default: this machine's]
    #[arg(long, value_name = "MODEL")]
    cpu: Option<String>,

    /// The form of the list
    #[arg(long, value_enum, default_value = "table")]
    format: Format,

    #[command(flatten)]
    perfmon: Perfmon,
}

pub fn run(Arguments { cpu, format, perfmon }: &Arguments) -> Result<u8> {
    let listing = if let Some(model) = cpu {
        let cpu_id = example(&Catalog::builtin(), model)
            .or_else(|_| example(&perfmon.catalog(None)?, model))?;
        // x86 servers usually run with SMT. An id that starts with 0x is an Arm core's, which has none.
        let smt = !cpu_id.starts_with("0x");
        Listing::of(&perfmon.catalog(Some(&cpu_id))?, &cpu_id, smt, true)?
    } else {
        let Machine { cpu, topology, watchdog, .. } = Machine::detect(Path::new("/sys"))?;
        Listing::of(&perfmon.catalog(Some(&cpu.id))?, &cpu.id, topology.smt, watchdog)?
    };
    format.print(&listing)?;
    Ok(0)
}

/// The identifier of a processor of this model.
fn example(catalog: &Catalog, model: &str) -> Result<String> {
    let examples = catalog.examples();
    let found = examples.iter().find(|(name, _)| name.eq_ignore_ascii_case(model.trim()));
    found.map(|(_, cpu_id)| cpu_id.clone()).ok_or_else(|| {
        let names: Vec<_> = examples.iter().map(|(name, _)| *name).collect();
        let (help, names) = (did_you_mean(model, &names), names.join(", "));
        ConfigError(format!("no table for {model:?}{help}\nThe models are {names}")).into()
    })
}
