//! A job that spends much of its time inside MPI.
//!
//! MPI libraries wait in a loop. To the scheduler that is a busy CPU, and to Top-Down useful work.

use super::kinds::Spin;
use super::thresholds::{CLEAR_WAIT_SHARE, MENTIONED_SHARE, SPINNING_SHARE, WAIT_SHARE};
use super::{Bottleneck, Confidence, Verdict, lowercase_first};
use crate::analysis::mpi::MpiReport;
use crate::analysis::units::{percent, ratio};

impl Verdict {
    pub(in crate::analysis) fn with_mpi_wait(
        self,
        mpi: &MpiReport,
        seconds: f64,
        cpu_seconds: Option<f64>,
    ) -> Self {
        let Some(share) = mpi.mpi_share().filter(|share| *share >= WAIT_SHARE) else { return self };
        let about = if mpi.is_estimated() { "about " } else { "" };
        let spent = format!("Its ranks spent {about}{} of their time inside MPI", percent(share));
        let (inside, outside) = (share * mpi.seconds(), (1.0 - share) * mpi.seconds());
        let whole = seconds * mpi.by_rank().count() as f64;
        // A short run of `mpirun` must not decide the verdict of a long job.
        if inside < MENTIONED_SHARE * whole {
            return self;
        }
        let spins = cpu_seconds.is_some_and(|cpu| cpu - outside >= SPINNING_SHARE * inside);
        if !spins {
            return self.with(format!("{spent}."));
        }
        let spent = format!("{spent}, where a busy wait looks like work");
        if !self.bottleneck.is_of_a_busy_cpu() {
            return self.with(format!("{spent}."));
        }
        let metrics = mpi.metrics(&mpi.ranks);
        let outside = match ["retiring", "ipc"].map(|name| metrics.get(name)?.number()) {
            [Some(useful), _] => {
                format!("; outside it, {} of the core's capacity did useful work", percent(useful))
            }
            [None, Some(ipc)] => {
                format!("; outside it, they ran {} instructions a cycle", ratio(ipc))
            }
            [None, None] => String::new(),
        };
        let mut evidence = self.evidence;
        evidence[0] = format!("With that wait counted as work, {}", lowercase_first(&evidence[0]));
        evidence.insert(0, format!("{spent}{outside}."));
        let is_uneven = mpi
            .efficiency
            .is_some_and(|shares| shares.lost_to_imbalance() > shares.lost_to_communication());
        let remedy = if is_uneven {
            "Share the work more evenly: most ranks wait for the busiest."
        } else {
            "Send fewer and larger messages, overlap them with work, or use fewer ranks."
        };
        let advice = match self.bottleneck {
            Bottleneck::Efficient | Bottleneck::Unknown => remedy.to_owned(),
            _ => format!("{remedy} {}", self.advice),
        };
        let most = if share >= CLEAR_WAIT_SHARE { Confidence::Low } else { Confidence::Medium };
        let spin = (inside >= WAIT_SHARE * whole).then_some(Spin::Measured);
        Self { spin, evidence, advice, confidence: self.confidence.min(most), ..self }.with_text()
    }

    /// A spin looks efficient, so this doubts `efficient` in a phase or part of a job that spins.
    pub(in crate::analysis) fn doubt_efficiency(&mut self) {
        if self.bottleneck == Bottleneck::Efficient {
            let advice = "Go by the whole job's verdict, which tells its work from its waiting.";
            let (spin, advice) = (Some(Spin::Possible), advice.to_owned());
            *self = Self { spin, advice, confidence: Confidence::Low, ..self.clone() }.with_text();
        }
    }
}

impl Bottleneck {
    fn is_of_a_busy_cpu(self) -> bool {
        matches!(
            self,
            Self::Frontend
                | Self::Speculation
                | Self::Compute
                | Self::MemoryLatency
                | Self::MemoryBandwidth
                | Self::Efficient
                | Self::Unknown
        )
    }
}
