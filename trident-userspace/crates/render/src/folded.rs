//! Folded stacks, as flame graph tools read them: `main;solve;dot 42`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use trident_core::model::profile::{FrameKind, Weight};
use trident_store::recording::CallPaths;

use super::printable;

/// The meaning of the number after a call stack.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Measure {
    /// Samples of running threads
    #[default]
    Samples,
    /// Occurrences of the sampled event
    Events,
    /// Microseconds on a CPU
    Cpu,
    /// Microseconds blocked
    Blocked,
    /// Microseconds waiting for a CPU
    RunQueue,
}

/// The root node, whose children are the jobs.
const TOP: usize = 0;

/// The call stacks as a tree of labels, which takes far less memory than the lines of output.
pub struct Folded {
    measure: Measure,
    with_loops: bool,
    children: BTreeMap<(usize, String), usize>,
    /// The amount of each node, by its index.
    amounts: Vec<f64>,
}

impl Folded {
    pub fn new(measure: Measure, with_loops: bool) -> Self {
        Self { measure, with_loops, children: BTreeMap::new(), amounts: vec![0.0] }
    }

    pub fn add(&mut self, job: &str, paths: &CallPaths) {
        let (root, profile) = (self.child(TOP, job), &paths.profile);
        let mut nodes: Vec<usize> = Vec::with_capacity(profile.paths.len());
        for path in &profile.paths {
            let parent = path.parent.map_or(root, |parent| nodes[parent.0]);
            let frame = &profile.frames[path.frame.0];
            nodes.push(match frame.kind {
                FrameKind::Loop | FrameKind::Line if !self.with_loops => parent,
                _ => self.child(parent, &frame.label()),
            });
        }
        for ((path, _), weight) in &profile.weights {
            self.amounts[nodes[path.0]] += self.measure.of(weight, paths);
        }
    }

    fn child(&mut self, parent: usize, label: &str) -> usize {
        // The format has no escapes. `stackcollapse-perf.pl` replaces `;` with `:` too.
        let label = printable(label).replace(';', ":");
        *self.children.entry((parent, label)).or_insert_with(|| {
            self.amounts.push(0.0);
            self.amounts.len() - 1
        })
    }

    /// If there are several jobs, each job's name is the first frame of its call stacks.
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let below = |node| self.children.range((node, String::new())..(node + 1, String::new()));
        let top = match below(TOP).take(2).collect::<Vec<_>>()[..] {
            [(_, only)] => *only,
            _ => TOP,
        };
        let (mut line, mut open) = (String::new(), vec![(0, below(top))]);
        while let Some((length, siblings)) = open.last_mut() {
            let Some(((_, label), node)) = siblings.next() else {
                open.pop();
                continue;
            };
            line.truncate(*length);
            line.push_str(label);
            if self.amounts[*node] >= 0.5 {
                writeln!(out, "{line} {}", self.amounts[*node].round())?;
            }
            line.push(';');
            open.push((line.len(), below(*node)));
        }
        Ok(())
    }
}

impl Measure {
    fn of(self, weight: &Weight, paths: &CallPaths) -> f64 {
        match self {
            Self::Samples => weight.samples as f64,
            Self::Events => weight.events as f64,
            Self::Cpu => paths.cpu_seconds(weight).unwrap_or(0.0) * 1e6,
            Self::Blocked => weight.blocked_ns as f64 / 1e3,
            Self::RunQueue => weight.run_queue_ns as f64 / 1e3,
        }
    }
}
