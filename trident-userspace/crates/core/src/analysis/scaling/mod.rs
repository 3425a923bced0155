//! Where a run on more threads or ranks loses against one on fewer. `docs/views.md` has the method.

mod places;
mod runtime;
#[cfg(test)]
mod tests;
mod times;
mod tree;

use serde::Serialize;

use self::places::{Finding, MIN_LOSS, Runs};
pub use self::runtime::Runtime;
use self::times::{Side, Times};
use self::tree::Tree;
use super::JobReport;
use crate::model::Profile;

/// A loss this large has a cause, so one is named even if the samples are too few to be sure.
const EVIDENT_LOSS: f64 = 0.1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// The problem is the same, so more workers should take less time
    #[default]
    Strong,
    /// The problem grows with the workers, so the time should stay the same
    Weak,
}

#[derive(Clone, Copy, Default)]
pub struct Question {
    pub kind: Kind,
    /// The numbers of workers in A and B, if the user overrides what the profiles show.
    pub workers: Option<[u32; 2]>,
}

/// Why two jobs have no scaling loss.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unanswered {
    #[error("{0} has no call paths; record both runs with --stacks")]
    NoPaths(&'static str),
    #[error(
        "{0} was sampled by {1}, which is no measure of time; record it without --sample-event"
    )]
    NotTimed(&'static str, String),
    #[error("{0} has no samples of a working thread; record a longer run")]
    NoWork(&'static str),
    #[error(
        "the number of working threads is {0} in both runs; if that is wrong, give theirs as --workers A,B"
    )]
    SameSize(u32),
}

/// Every loss is a share of the larger run's time.
#[derive(Debug, Serialize)]
pub struct Scaling<'a> {
    pub kind: Kind,
    /// `threads` or `ranks`.
    pub unit: &'static str,
    pub workers_a: u32,
    pub workers_b: u32,
    pub seconds_a: f64,
    pub seconds_b: f64,
    /// The loss of the whole run, from its elapsed time.
    pub loss: f64,
    /// The causes, the largest first.
    pub places: Vec<Place<'a>>,
    /// The symptoms of those causes: calls in which threads wait for each other.
    pub idleness: Vec<Place<'a>>,
    /// The loss from waiting for a CPU.
    pub run_queue_loss: f64,
}

#[derive(Debug, Serialize)]
pub struct Place<'a> {
    /// The frames' labels, from the program's entry, a parallel region or a thread's function.
    pub path: Vec<String>,
    pub function: &'a str,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub module: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<Runtime>,
    /// The place's times leave out the listed places beneath it.
    pub rest: bool,
    /// The time on the slowest thread. For idleness, it is the mean over the threads.
    pub seconds_a: f64,
    pub seconds_b: f64,
    /// The loss as the time of all the larger run's workers.
    pub excess_seconds: f64,
    pub loss: f64,
    /// How far sampling may have raised the loss.
    pub error: f64,
}

fn sides<'a>([a, b]: [&JobReport<'a>; 2]) -> Result<[Side<'a>; 2], Unanswered> {
    let side = |job: &JobReport<'a>, name| {
        let profile = job.profile.ok_or(Unanswered::NoPaths(name))?;
        if !Profile::measures_time(&profile.event) {
            return Err(Unanswered::NotTimed(name, profile.event.clone()));
        }
        let cpu_seconds = job.figures.cpu_seconds.filter(|_| job.seconds > 0.0);
        let cpu_seconds = cpu_seconds.ok_or(Unanswered::NoWork(name))?;
        Ok(Side { profile, seconds: job.seconds, cpu_seconds })
    };
    Ok([side(a, "A")?, side(b, "B")?])
}

/// The two runs on one tree, each with its times and its number of workers.
fn align(
    sides: [Side<'_>; 2],
    workers: Option<[u32; 2]>,
) -> Result<(Tree<'_>, [Times; 2], [u32; 2]), Unanswered> {
    let mut tree = Tree::new(sides.map(|side| side.profile));
    let positions = sides.map(|side| tree.add(side.profile));
    let times = [0, 1].map(|side| Times::new(sides[side], &positions[side], &tree));
    if let Some(side) = times.iter().position(|run| run.workers == 0) {
        return Err(Unanswered::NoWork(["A", "B"][side]));
    }
    let counts = workers.unwrap_or([times[0].workers, times[1].workers]);
    if counts[0] == counts[1] {
        return Err(Unanswered::SameSize(counts[0]));
    }
    Ok((tree, times, counts))
}

impl<'a> Scaling<'a> {
    pub fn new(jobs: [&JobReport<'a>; 2], question: Question) -> Result<Self, Unanswered> {
        Self::between(sides(jobs)?, question)
    }

    /// Whether [`Self::new`] has an answer, without the search for its places.
    pub fn is_known(jobs: [&JobReport<'a>; 2]) -> bool {
        sides(jobs).and_then(|sides| align(sides, None)).is_ok()
    }

    fn between(sides: [Side<'a>; 2], question: Question) -> Result<Self, Unanswered> {
        let (tree, times, counts) = align(sides, question.workers)?;
        // This permutation turns A and B into the smaller and the larger run, and back again.
        let order = if counts[0] < counts[1] { [0, 1] } else { [1, 0] };
        let workers = order.map(|side| counts[side]);
        let ideal = match question.kind {
            Kind::Strong => f64::from(workers[0]) / f64::from(workers[1]),
            Kind::Weak => 1.0,
        };
        let seconds = order.map(|side| sides[side].seconds);
        let ordered = order.map(|side| &times[side]);
        let runs = Runs { times: ordered, ideal, seconds: seconds[1], lenient: false };
        let mut places = runs.places(&tree);
        if places.is_empty() && runs.loss(seconds) >= EVIDENT_LOSS {
            places = Runs { lenient: true, ..runs }.places(&tree);
        }
        let place = |found: Finding| {
            let node = tree.node(found.node);
            let mut path: Vec<_> =
                tree.upwards(found.node).map(|up| tree.node(up).frame.label()).collect();
            path.reverse();
            Place {
                path,
                function: &node.frame.name,
                file: Some(&*node.frame.file).filter(|file| !file.is_empty()),
                line: Some(node.frame.line).filter(|line| *line != 0),
                module: &node.frame.module,
                runtime: node.runtime,
                rest: found.is_rest,
                seconds_a: found.seconds[order[0]],
                seconds_b: found.seconds[order[1]],
                excess_seconds: found.loss * seconds[1] * f64::from(workers[1]),
                loss: found.loss,
                error: found.error,
            }
        };
        let queued = order.map(|side| times[side].run_queue_seconds / f64::from(counts[side]));
        Ok(Self {
            kind: question.kind,
            unit: if times[order[1]].are_ranks { "ranks" } else { "threads" },
            workers_a: counts[0],
            workers_b: counts[1],
            seconds_a: sides[0].seconds,
            seconds_b: sides[1].seconds,
            loss: runs.loss(seconds),
            places: places.into_iter().map(place).collect(),
            idleness: runs.idleness(&tree, workers).into_iter().map(place).collect(),
            run_queue_loss: runs.loss(queued),
        })
    }

    pub fn lacks_cpus(&self) -> bool {
        self.run_queue_loss >= MIN_LOSS
    }
}
