//! `trident-bpf doctor`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use trident_collect::host::privileges;
use trident_files::caller::Caller;
use trident_files::outfile::{self, Readers};
use trident_render::Page;

use super::FAILURE;
use super::metrics::Perfmon;
use crate::doctor::{self, Collector, Findings, Kernel};

#[derive(clap::Args)]
pub struct Arguments {
    /// Count small programs of known character, all or these, and compare; needs root
    #[arg(long, value_name = "KERNEL,…", num_args = 0.., value_delimiter = ',')]
    validate: Option<Vec<Kernel>>,

    /// Also write the CPU, the raw counts and the results to this new file, to send with a report
    #[arg(short, long, value_name = "FILE.json", requires = "validate")]
    output: Option<PathBuf>,

    /// The form of the findings
    #[arg(long, value_enum, default_value = "table")]
    format: Format,

    /// Describe the machine from this folder instead, to rehearse another one
    #[arg(long, value_name = "DIR", default_value = "/sys", hide_default_value = true)]
    #[arg(conflicts_with = "validate")]
    sysfs: PathBuf,

    #[command(flatten)]
    perfmon: Perfmon,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Table,
    Json,
}

impl Format {
    pub fn print(self, findings: &impl Findings) -> Result<()> {
        let text = match self {
            Self::Json => serde_json::to_string(findings)? + "\n",
            Self::Table => {
                let mut page = Page::new(trident_render::wants_colour(&io::stdout()));
                findings.write(&mut page);
                page.take()
            }
        };
        Ok(io::stdout().write_all(text.as_bytes())?)
    }
}

pub fn run(Arguments { validate, output, format, sysfs, perfmon }: Arguments) -> Result<u8> {
    let catalog = Arc::new(perfmon.catalog_here(&sysfs)?);
    let collector = Collector { sysfs, perfmon: perfmon.folder };
    let passed = if let Some(chosen) = validate {
        privileges::require_tracing()?;
        let kernels = if chosen.is_empty() { Kernel::value_variants() } else { &chosen };
        if let Some(path) = output.as_ref().filter(|path| path.symlink_metadata().is_ok()) {
            bail!("{} exists; give --output another name", path.display());
        }
        let validation = doctor::validate(&collector, &catalog, kernels)?;
        let printed = format.print(&validation);
        if let Some(path) = &output {
            write_new(path, &(serde_json::to_string_pretty(&validation.saved)? + "\n"))
                .with_context(|| outfile::cannot_write(path))?;
        }
        printed?;
        validation.passed
    } else {
        let diagnosis = doctor::examine(&collector, &catalog)?;
        format.print(&diagnosis)?;
        diagnosis.can_collect
    };
    Ok(if passed { 0 } else { FAILURE })
}

fn write_new(path: &Path, text: &str) -> Result<()> {
    let (mut file, _) = outfile::create_for(Caller::find()?.as_ref(), path, false, Readers::All)?;
    Ok(file.write_all(text.as_bytes())?)
}

pub fn run_kernel(kernel: Kernel) -> Result<u8> {
    writeln!(io::stdout(), "{}", kernel.run()?)?;
    Ok(0)
}
