//! Finds change points from the bottom up. The neighbouring bins that are most alike are joined
//! first (Ward's criterion), until each remaining boundary is both large and well clear of the
//! noise.

use std::array;

use super::Bin;
use super::features::{COUNT, Features};
use crate::analysis::totals::Layouts;
use crate::analysis::verdict::thresholds::{
    MAX_PHASES, PENALTY, PENALTY_MARGIN, PHASE_SAMPLES, PHASE_SECONDS, PHASE_SHARE,
};

/// The features of successive samples, each weighted by its length.
#[derive(Clone, Copy, Default)]
pub struct Moments {
    samples: u64,
    pub seconds: f64,
    pub mean: Features,
    /// The weighted squares of the samples' distances from the mean.
    scatter: Features,
}

impl Moments {
    pub fn of(mean: Features, seconds: f64) -> Self {
        Self { samples: 1, seconds, mean, scatter: [0.0; COUNT] }
    }

    /// What joining the two would add to the scatter.
    fn contrast(&self, other: &Self) -> Features {
        let weight = self.seconds * other.seconds / (self.seconds + other.seconds);
        array::from_fn(|at| weight * (self.mean[at] - other.mean[at]).powi(2))
    }

    pub fn join(&mut self, other: &Self) {
        let contrast = self.contrast(other);
        self.samples += other.samples;
        self.seconds += other.seconds;
        for (at, contrast) in contrast.into_iter().enumerate() {
            self.mean[at] += (other.mean[at] - self.mean[at]) * other.seconds / self.seconds;
            self.scatter[at] += other.scatter[at] + contrast;
        }
    }
}

/// How much the features move from one sample to the next.
#[derive(Default)]
pub struct Noise {
    pub last: Moments,
    samples: u64,
    sum: Features,
    /// The two largest steps are left out, since in a short job they are a phase's start and end.
    largest: [[f64; 2]; COUNT],
}

impl Noise {
    pub fn add(&mut self, sample: Moments) {
        if self.samples > 0 {
            for (at, mut step) in self.last.contrast(&sample).into_iter().enumerate() {
                for larger in &mut self.largest[at] {
                    (*larger, step) = (larger.max(step), larger.min(step));
                }
                self.sum[at] += step;
            }
        }
        self.samples += 1;
        self.last = sample;
    }

    fn separates(&self, before: &Moments, after: &Moments) -> bool {
        let penalty = PENALTY * (self.samples as f64).ln() + PENALTY_MARGIN;
        let freedom = (before.samples + after.samples).saturating_sub(2).max(1) as f64;
        before.contrast(after).into_iter().enumerate().any(|(at, contrast)| {
            let overall = self.sum[at] / self.samples.saturating_sub(3).max(1) as f64;
            let here = (before.scatter[at] + after.scatter[at]) / freedom;
            (before.mean[at] - after.mean[at]).abs() >= 1.0
                && contrast >= penalty * overall.max(here)
        })
    }
}

/// Joins bins until at most `most` are left.
pub fn shorten(bins: &mut Vec<Bin>, most: usize, layouts: Layouts) {
    while bins.len() > most && join_most_alike(bins, layouts, |_, _| true) {}
}

/// Joins bins until each is a phase.
pub fn find_phases(bins: &mut Vec<Bin>, noise: &Noise, layouts: Layouts) {
    let seconds: f64 = bins.iter().map(|bin| bin.moments.seconds).sum();
    let is_brief = |moments: &Moments| {
        moments.samples < PHASE_SAMPLES && moments.seconds < PHASE_SECONDS
            || moments.seconds < PHASE_SHARE * seconds
    };
    let is_one = |a: &Moments, b: &Moments| is_brief(a) || is_brief(b) || !noise.separates(a, b);
    while join_most_alike(bins, layouts, is_one)
        || bins.len() > MAX_PHASES && join_most_alike(bins, layouts, |_, _| true)
    {}
}

/// Joins the two neighbours that are most alike. Returns false if no two may be joined.
fn join_most_alike(
    bins: &mut Vec<Bin>,
    layouts: Layouts,
    may_join: impl Fn(&Moments, &Moments) -> bool,
) -> bool {
    let pairs = bins.windows(2).map(|pair| (&pair[0].moments, &pair[1].moments));
    let closest = (pairs.enumerate().filter(|(_, (a, b))| may_join(a, b)))
        .map(|(at, (a, b))| (at, a.contrast(b).iter().sum::<f64>()))
        .min_by(|a, b| a.1.total_cmp(&b.1));
    let Some((at, _)) = closest else { return false };
    let next = bins.remove(at + 1);
    bins[at].join(&next, layouts);
    true
}
