//! Which places explain the loss.

use super::times::{Time, Times};
use super::tree::Tree;

/// A loss below this share of the larger run is not listed.
pub const MIN_LOSS: f64 = 0.01;
/// If a place within a section has this share of its loss, the place is listed instead.
const DOMINANT_SHARE: f64 = 0.8;
/// A loss is listed only if it is this many standard errors above zero.
const MIN_STANDARD_ERRORS: f64 = 3.0;

/// The smaller run and the larger.
pub struct Runs<'a> {
    pub times: [&'a Times; 2],
    /// What perfect scaling would multiply the smaller run's times by.
    pub ideal: f64,
    /// The length of the larger run.
    pub seconds: f64,
    /// Whether one standard error is enough, because no surer loss was found.
    pub lenient: bool,
}

#[derive(Clone, Copy)]
pub struct Finding {
    pub node: usize,
    /// The times leave out the findings beneath this node.
    pub is_rest: bool,
    pub seconds: [f64; 2],
    pub loss: f64,
    pub error: f64,
}

impl Runs<'_> {
    pub fn loss(&self, [small, large]: [f64; 2]) -> f64 {
        (large - self.ideal * small) / self.seconds
    }

    /// The standard error of a mean over `threads`, with samples taken as a Poisson count.
    fn noise(&self, side: usize, mean: f64, threads: f64) -> f64 {
        (mean * self.times[side].sample_seconds / threads).sqrt()
    }

    fn judge(&self, node: usize, [small, large]: [Time; 2]) -> Option<Finding> {
        let (seconds, threads) = ([small.slowest, large.slowest], f64::from(large.threads.max(1)));
        let before = self.ideal * self.noise(0, small.slowest, 1.0);
        let least = |time: f64, noise: f64| time - MIN_STANDARD_ERRORS * noise.hypot(before);
        // The largest of many noisy times is too large, by up to √(2 ln n) errors. Their mean is
        // far steadier, and no more than the slowest.
        let (noise, mean) = (self.noise(1, large.slowest, 1.0), large.sum / threads);
        let least = least(large.slowest - noise * (2.0 * threads.ln()).sqrt(), noise)
            .max(least(mean, self.noise(1, mean, threads)));
        self.finding(node, seconds, large.slowest - least)
    }

    fn finding(&self, node: usize, seconds: [f64; 2], doubt: f64) -> Option<Finding> {
        let (loss, error) = (self.loss(seconds), doubt / self.seconds);
        let needed = if self.lenient { error / MIN_STANDARD_ERRORS } else { error };
        let finding = Finding { node, is_rest: false, seconds, loss, error };
        (loss >= MIN_LOSS && loss > needed).then_some(finding)
    }

    /// The places whose work does not scale. No time is counted in two of them.
    pub fn places(&self, tree: &Tree) -> Vec<Finding> {
        let times = |node: usize| self.times.map(|side| side.nodes[node]);
        let work = || (0..tree.len()).filter(|node| tree.node(*node).runtime.is_none());
        let mut losses = vec![None; tree.len()];
        let mut largest_child = vec![0.0_f64; tree.len()];
        for node in work() {
            losses[node] = self.judge(node, times(node));
            if let Some((parent, found)) = tree.node(node).parent.zip(losses[node]) {
                largest_child[parent] = largest_child[parent].max(found.loss);
            }
        }
        // Go down from the roots to find the sections, which are listed as a whole.
        let (mut within, mut is_section) = (vec![false; tree.len()], vec![false; tree.len()]);
        for node in work() {
            within[node] = (tree.node(node).parent).is_some_and(|up| within[up] || is_section[up]);
            is_section[node] = !tree.node(node).is_structural
                && losses[node]
                    .is_some_and(|found| largest_child[node] < DOMINANT_SHARE * found.loss);
        }
        // Go up again, to judge the time that is left in the places above the sections.
        let mut listed: Vec<Option<[Time; 2]>> = vec![None; tree.len()];
        let mut findings = Vec::new();
        for node in work().rev().filter(|node| !within[*node]) {
            let (all, beneath) = (times(node), listed[node]);
            let rest = beneath.map_or(all, |beneath| combine(all, beneath, -1.0));
            let found = self.judge(node, rest);
            findings.extend(found.map(|found| Finding { is_rest: beneath.is_some(), ..found }));
            let taken = if found.is_some() { Some(all) } else { beneath };
            if let Some((parent, taken)) = tree.node(node).parent.zip(taken) {
                listed[parent] = Some(listed[parent].map_or(taken, |sum| combine(sum, taken, 1.0)));
            }
        }
        ranked(findings)
    }

    /// The calls into a runtime in which the average worker spends more time in the larger run.
    pub fn idleness(&self, tree: &Tree, workers: [u32; 2]) -> Vec<Finding> {
        let calls = (0..tree.len()).filter(|node| tree.node(*node).runtime.is_some());
        let judge = |node: usize| {
            let means =
                [0, 1].map(|side| self.times[side].nodes[node].sum / f64::from(workers[side]));
            let [small, large] =
                [0, 1].map(|side| self.noise(side, means[side], workers[side].into()));
            self.finding(node, means, MIN_STANDARD_ERRORS * large.hypot(self.ideal * small))
        };
        ranked(calls.filter_map(judge).collect())
    }
}

fn combine(times: [Time; 2], other: [Time; 2], sign: f64) -> [Time; 2] {
    [0, 1].map(|side| Time {
        slowest: (times[side].slowest + sign * other[side].slowest).max(0.0),
        sum: (times[side].sum + sign * other[side].sum).max(0.0),
        ..times[side]
    })
}

fn ranked(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by(|a, b| b.loss.total_cmp(&a.loss));
    findings
}
