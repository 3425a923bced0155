//! `trident-bpf export`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use trident_core::model::Profile;
use trident_files::caller::Caller;
use trident_files::outfile;
use trident_render::{Dataset, Folded, Measure, Pprof, export_run};
use trident_store::query::Table;
use trident_store::recording::{CallPaths, Run};

use super::query::Input;

type Output = BufWriter<Box<dyn Write>>;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// What to write
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    to: Target,
    /// The file, or - for stdout; for parquet the dataset's folder, which is added to
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// With folded: what the number after each path is [default: samples]
    #[arg(long, value_name = "WHAT")]
    weight: Option<Measure>,
    /// With folded: loops and source lines are frames too
    #[arg(long)]
    loops: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Target {
    /// The tables of `query`, partitioned by date and host
    Parquet,
    /// Call paths, for pprof and the viewers that read its format
    Pprof,
    /// Call paths, one on each line, for flame graph tools
    Folded,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let Arguments { input, to, output, weight, loops } = arguments;
    if *to != Target::Folded && (weight.is_some() || *loops) {
        let text = "--weight and --loops go only with --to folded\n";
        clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, text).exit();
    }
    outfile::refuse_recording(output).with_context(|| outfile::cannot_write(output))?;
    match to {
        Target::Parquet => {
            let dataset =
                Dataset { folder: output, caller: Caller::find()?, readers: input.readers()? };
            input.read("Exporting", Table::ALL.to_vec(), &|_| true, |source, run| {
                export_run(&dataset, source, run)
            })?;
        }
        Target::Pprof => {
            ensure!(
                !(arguments.is_piped() && io::stdout().is_terminal()),
                "a pprof profile is no text; give -o a file, such as profile.pb.gz"
            );
            // Build the profile in memory, so that a failure leaves an existing file unchanged.
            let mut pprof = Pprof::new(Vec::new());
            arguments.each_job(|run, job, paths| Ok(pprof.add(run, job, paths)?))?;
            let bytes = pprof.finish()?;
            arguments.write(|out| out.write_all(&bytes))?;
        }
        Target::Folded => {
            let mut folded = Folded::new(weight.unwrap_or_default(), *loops);
            arguments.each_job(|_, job, paths| {
                let event = &paths.profile.event;
                ensure!(
                    *weight != Some(Measure::Cpu) || Profile::measures_time(event),
                    "{job} was sampled by {event}, which is no measure of time; give --weight events"
                );
                folded.add(job, paths);
                Ok(())
            })?;
            arguments.write(|out| folded.write(out))?;
        }
    }
    Ok(0)
}

impl Arguments {
    /// Passes each job's call paths to `take`. Fails if there are none, or their events differ.
    fn each_job(&self, mut take: impl FnMut(&Run, &str, &CallPaths) -> Result<()>) -> Result<()> {
        let mut first: Option<(String, String)> = None;
        self.input.read("Exporting", Vec::new(), &|_| false, |source, visit| {
            let (selection, run) = (source.selection, visit.run);
            for job in selection.jobs(run).filter(|_| selection.meets(run)) {
                let Some(paths) = visit.recording.call_paths(run, job.id)? else { continue };
                ensure!(
                    selection.covers(run),
                    "call paths are stored as totals of a whole run, which --since or --until cuts; \
                     leave it out"
                );
                let (name, ours) = (&job.name, &paths.profile.event);
                let (other, event) = first.get_or_insert_with(|| (name.clone(), ours.clone()));
                ensure!(
                    event == ours,
                    "{other} was sampled by {event} and {name} by {ours}, which do not add up; \
                     export them one at a time"
                );
                take(run, name, &paths)?;
            }
            Ok(())
        })?;
        ensure!(first.is_some(), "there are no call paths to export; record the job with --stacks");
        Ok(())
    }

    fn is_piped(&self) -> bool {
        self.output.as_os_str() == "-"
    }

    fn write(&self, fill: impl FnOnce(&mut Output) -> io::Result<()>) -> Result<()> {
        let out: Box<dyn Write> = if self.is_piped() {
            Box::new(io::stdout().lock())
        } else {
            Box::new(outfile::create(&self.output, self.input.readers()?)?)
        };
        let mut out = BufWriter::new(out);
        let written = fill(&mut out).and_then(|()| out.flush());
        written.with_context(|| outfile::cannot_write(&self.output))
    }
}
