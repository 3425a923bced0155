//! `trident-bpf compare`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::slice;

use anyhow::{Context, Result, bail, ensure};
use trident_core::analysis::scaling::{Kind, Question};
use trident_core::analysis::{Comparison, Direction, Outcome, Per, Threshold};
use trident_core::catalog::{Catalog, did_you_mean};
use trident_render::{Compared, Format};

use super::gather::gather;
use super::{FAILURE, WRONG_USAGE, format, metrics, numbers, say, selection};

const THRESHOLD_CROSSED: u8 = 3;

#[derive(clap::Args)]
#[command(mut_arg("format", |format| format.help("The form of the comparison")))]
pub struct Arguments {
    /// The earlier run: a recording, or a folder of them
    a: PathBuf,

    /// The later run
    b: PathBuf,

    /// Only this job; give two for one whose name differs between A and B
    #[arg(long = "job", value_name = "ID")]
    jobs: Vec<String>,

    /// Exit with 3 if METRIC rose by more than this part of A's value: cpu_seconds=5%
    #[arg(long, value_name = "METRIC=FRACTION", value_parser = |text: &str| threshold(text, Direction::Above))]
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    fail_above: Vec<Threshold>,

    /// Exit with 3 if METRIC fell by more than this part of A's value: ipc=0.1
    #[arg(long, value_name = "METRIC=FRACTION", value_parser = |text: &str| threshold(text, Direction::Below))]
    fail_below: Vec<Threshold>,

    /// Rank call paths by what they lose on more threads or ranks; both runs need --stacks
    #[arg(long, value_enum, value_name = "KIND", ignore_case = true)]
    scaling: Option<Kind>,

    /// The threads or ranks of A and B, such as 4,16 [default: those that worked]
    #[arg(long, value_name = "A,B", requires = "scaling", value_parser = workers)]
    workers: Option<[u32; 2]>,

    #[command(flatten)]
    form: format::Arguments,

    #[command(flatten)]
    metrics: metrics::Arguments,
}

fn threshold(text: &str, direction: Direction) -> Result<Threshold> {
    const FORM: &str = "give a name and a fraction, such as cpu_seconds=0.05 or cpu_seconds=5%";
    // A raw event's name has equals signs of its own.
    let (name, limit) = text.rsplit_once('=').context(FORM)?;
    let limit = numbers::fraction(limit).context(FORM)?;
    ensure!(limit.is_finite() && limit >= 0.0, "the fraction must be zero or more");
    Ok(Threshold { name: name.trim().to_owned(), direction, limit })
}

fn workers(text: &str) -> Result<[u32; 2]> {
    let count = |text: &str| text.trim().parse().ok().filter(|count| *count > 0);
    let counts = text.split_once(',').and_then(|(a, b)| Some([count(a)?, count(b)?]));
    counts.filter(|[a, b]| a != b).context("give two different numbers above zero, such as 4,16")
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let catalog = arguments.metrics.catalog()?;
    let wanted = selection::Arguments { jobs: arguments.jobs.clone(), since: None, until: None };
    let read = |path| gather(slice::from_ref(path), &wanted, false, Per::Job, catalog.clone());
    let (a, b) = (read(&arguments.a)?, read(&arguments.b)?);
    let (a, b) = (a.report(), b.report());
    for id in &wanted.jobs {
        let found = a.jobs.iter().chain(&b.jobs).any(|job| selection::refers_to(id, job.job));
        ensure!(found, "neither run has a job {id:?}");
    }
    let question = arguments.scaling.map(|kind| Question { kind, workers: arguments.workers });
    let comparison = Comparison::new(&a, &b, &catalog, question);
    ensure!(
        !comparison.jobs.is_empty() || a.jobs.is_empty() || b.jobs.is_empty(),
        "the runs have no job in common; pick one of each with --job X --job Y\nA has: {}\nB has: {}",
        comparison.only_in_a.join(", "),
        comparison.only_in_b.join(", ")
    );
    if question.is_some() && comparison.jobs.iter().all(|job| job.scaling.is_none()) {
        let reason = comparison.jobs.iter().find_map(|job| job.no_scaling.as_deref());
        bail!("cannot tell the scaling loss: {}", reason.unwrap_or("a run has no job"));
    }
    let thresholds = || arguments.fail_above.iter().chain(&arguments.fail_below);
    if let Some(message) = thresholds().find_map(|t| misspelling(&t.name, &comparison, &catalog)) {
        say(&message);
        return Ok(WRONG_USAGE);
    }

    let checks: Vec<_> = thresholds().flat_map(|threshold| threshold.check(&comparison)).collect();
    let (a, b) = (arguments.a.to_string_lossy(), arguments.b.to_string_lossy());
    let compared = Compared { a: &a, b: &b, comparison: &comparison, checks: &checks };
    let mut out = BufWriter::new(io::stdout().lock());
    let colour = trident_render::wants_colour(&io::stdout());
    match compared.write(arguments.form.format, colour, &mut out).and_then(|()| out.flush()) {
        // Go on to the exit status: a reader that leaves early must not hide a failed check.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        written => written?,
    }
    let failed: Vec<_> = checks.iter().filter(|check| check.outcome != Outcome::Passed).collect();
    if arguments.form.format != Format::Table || !io::IsTerminal::is_terminal(&io::stdout()) {
        for check in &failed {
            say(&trident_render::describe_check(check));
        }
    }
    Ok(match failed[..] {
        [] => 0,
        _ if failed.iter().any(|check| check.outcome == Outcome::Crossed) => THRESHOLD_CROSSED,
        _ => FAILURE,
    })
}

/// The error message for a name that is neither a figure of the runs nor a generic event.
fn misspelling(name: &str, comparison: &Comparison, catalog: &Catalog) -> Option<String> {
    let names = || comparison.all().map(|(_, change)| change.name);
    let known = names().any(|known| known.eq_ignore_ascii_case(name))
        || catalog.table(None).collect.iter().any(|event| event == name);
    (!known).then(|| match did_you_mean(name, names()) {
        hint if hint.is_empty() => format!("no figure is named {name:?}; compare A B lists them"),
        hint => format!("no figure is named {name:?}{hint}"),
    })
}
