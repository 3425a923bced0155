//! What a job's summary says of its call stacks.

use super::views::MIN_HOT;
use super::{Amounts, Balance, By, Calls, Place, Pruning, View, evidence};
use crate::analysis::units::percent;
use crate::model::profile::{Frame, mark};

const MAX_PLACES: usize = 10;
/// A warning is given if this share of the samples lacks a complete call stack.
const WORTH_A_WARNING: f64 = 0.05;
const TRUNCATED: &str =
    "have truncated paths: their last frames are right, but the callers are unknown";

pub struct Overview<'a> {
    pub event: &'a str,
    pub total: Amounts,
    /// The numbers of samples beneath each of the [marks](mark).
    pub truncated_samples: u64,
    pub lost_samples: u64,
    pub other_samples: u64,
    /// Where the job ran, and where it was blocked, the largest first.
    pub places: Vec<Place<'a>>,
    pub waits: Vec<Place<'a>>,
    /// Each frame of the hot path, with its share of the whole.
    pub hot_path: Vec<(&'a Frame, f64)>,
    pub threads: Option<Balance>,
    pub ranks: Option<Balance>,
}

impl<'a> Overview<'a> {
    pub fn of(calls: &Calls<'a>) -> Self {
        let beneath = |name| {
            let root = calls.roots.iter().find(|root| *calls.frame(**root) == Frame::mark(name));
            root.map_or(0, |root| calls.inclusive[*root].samples)
        };
        let places = calls.places(By::Cpu, &[], MAX_PLACES);
        let large =
            Pruning { by: &[By::Cpu], least: MIN_HOT, rows: usize::MAX, levels: usize::MAX };
        let hot = calls.rows(View::TopDown, large).into_iter().filter(|row| row.is_hot(By::Cpu));
        let hot = hot.map(|row| (row.frame, row.inclusive.share(By::Cpu, &calls.total)));
        Self {
            event: &calls.profile.event,
            total: calls.total,
            truncated_samples: beneath(mark::TRUNCATED),
            lost_samples: beneath(mark::LOST),
            other_samples: beneath(mark::OTHER_PATHS),
            waits: calls.places(By::Blocked, &[], MAX_PLACES),
            hot_path: hot.collect(),
            threads: Balance::of_threads(calls, &places),
            ranks: Balance::of_ranks(calls, &places),
            places,
        }
    }

    /// The samples whose call stacks reach an entry point.
    pub fn whole_samples(&self) -> u64 {
        [self.truncated_samples, self.lost_samples, self.other_samples]
            .into_iter()
            .fold(self.total.samples, u64::saturating_sub)
    }

    /// Sentences on how far the call stacks can be trusted.
    pub fn warnings(&self) -> Vec<String> {
        let lacks = [
            (self.truncated_samples, TRUNCATED),
            (self.lost_samples, "were lost; a lower --sample-rate loses fewer"),
            (self.other_samples, "came past the limit on distinct paths, and have none"),
        ];
        let samples = self.total.samples;
        let shares = lacks.map(|(count, what)| (count as f64 / samples.max(1) as f64, what));
        let large = shares.into_iter().filter(|(share, _)| *share >= WORTH_A_WARNING);
        let few = (samples < evidence::MIN_SAMPLES).then(|| {
            "It ran too briefly for the samples to say where; raise --sample-rate.".to_owned()
        });
        let large = large.map(|(share, what)| format!("{} of the samples {what}.", percent(share)));
        few.into_iter().chain(large).collect()
    }
}
