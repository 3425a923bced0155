//! `trident-bpf import`.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use trident_core::model::Record;
use trident_files::outfile::Readers;
use trident_store::import::{self, Lines, Options};
use trident_store::recording::{Existing, Import};

use super::{files, progress, say};

/// The values of `--cpu`, which are perf's names for the models.
const MODELS: &str = "haswellx broadwellx skylake skylakex cascadelakex icelake tigerlake \
    rocketlake icelakex alderlake meteorlake lunarlake arrowlake sapphirerapids emeraldrapids \
    graniterapids sierraforest clearwaterforest amdzen2 amdzen3 amdzen4 amdzen5 amdzen6 \
    neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2 neoverse-n3 neoverse-v3";

#[derive(clap::Args)]
pub struct Arguments {
    /// The output of perf stat or likwid-perfctr, or a trace; - is stdin
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The recording to write
    #[arg(short, long, value_name = "FILE.trident")]
    output: PathBuf,
    /// Add to the recording if it exists
    #[arg(long, conflicts_with = "force")]
    append: bool,
    /// Replace the recording if it exists
    #[arg(long)]
    force: bool,
    /// The CPU that did the counting, which decides the formulas
    #[arg(long, value_name = "MODEL", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(MODELS.split(' ')))]
    cpu: Option<String>,
    /// Read the files as this file declares, or as prmon or nvidia-smi
    #[arg(long, value_name = "FILE.toml")]
    trace_format: Option<PathBuf>,
    /// The name of the host [default: each file's name without its extension]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// The name of the job, where a file has no cgroups
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// When counting began, as in 2026-03-01T12:00; local time unless it has an offset
    #[arg(long, value_name = "TIME", value_parser = parse_start)]
    start: Option<Timestamp>,
}

fn parse_start(text: &str) -> Result<Timestamp> {
    let local = || text.parse::<DateTime>().and_then(|time| TimeZone::system().to_timestamp(time));
    text.parse().or_else(|_| local()).ok().context("write it as 2026-03-01T12:00:00")
}

/// The recording's host, if it has only one. Errors are reported later, when it is opened to write.
fn only_host(path: &Path) -> Option<String> {
    let recording = trident_store::recording::Recording::open(path).ok()?;
    let mut hosts = recording.runs().iter().map(|run| &run.header.host.name);
    hosts.next().filter(|first| hosts.all(|host| host == *first)).cloned()
}

/// The path `-` means stdin, which the shell may have redirected from a file.
fn metadata(path: &PathBuf) -> io::Result<fs::Metadata> {
    if path == Path::new("-") {
        return File::from(io::stdin().as_fd().try_clone_to_owned()?).metadata();
    }
    fs::metadata(path)
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let trace_format = arguments.trace_format.as_deref().map(import::trace::Format::load);
    let options = Options {
        cpu: arguments.cpu.as_deref().map(str::to_ascii_lowercase),
        host: arguments.host.clone(),
        job: arguments.job.clone(),
        start: arguments.start,
        recorded_host: arguments.append.then(|| only_host(&arguments.output)).flatten(),
        trace_format: trace_format.transpose()?,
    };
    let existing = match (arguments.append, arguments.force) {
        (true, _) => Existing::Append,
        (_, true) => Existing::Replace,
        _ => Existing::Refuse,
    };
    let output = files::identity(&arguments.output).ok();
    ensure!(
        output.is_none() || arguments.files.iter().all(|file| files::identity(file).ok() != output),
        "{} is also a file to import; give the recording another name",
        arguments.output.display()
    );
    let readers = Readers::of_files(arguments.files.iter().flat_map(metadata));
    let mut recording = Import::begin(&arguments.output, existing, readers)?;
    let mut remarks = Vec::new();
    let (mut runs, mut intervals) = (0_u64, 0_u64);
    for path in &arguments.files {
        let bar = progress::bar("Importing", 0);
        let show = |position, size| {
            bar.set_length(size);
            bar.set_position(position);
        };
        let mut lines = Lines::open(path, &show)?;
        let mut same_stem =
            arguments.files.iter().filter(|file| file.file_stem() == path.file_stem());
        if same_stem.any(|other| other.parent() != path.parent()) {
            lines.qualify_stem();
        }
        let name = lines.name().to_owned();
        let mut sink = |record: Record| {
            remarks.extend(record.notes().iter().map(|note| format!("{name}: {}", note.text)));
            runs += u64::from(matches!(record, Record::Header(_)));
            intervals += u64::from(matches!(record, Record::Sample(_)));
            recording.push(record)
        };
        import::read(&mut lines, &options, &mut sink)?;
        recording.end_file(&name)?;
    }
    recording.commit()?;

    let plural = |count| if count == 1 { "" } else { "s" };
    remarks.push(format!(
        "stored {runs} run{} with {intervals} interval{} in {}",
        plural(runs),
        plural(intervals),
        arguments.output.display()
    ));
    for remark in remarks.into_iter().collect::<indexmap::IndexSet<_>>() {
        say(&remark);
    }
    Ok(0)
}
