//! What limits a job, from its figures and its node's.
//!
//! A core's pipeline matters only while the job runs, so waits and unused CPUs are judged first.

mod kinds;
mod memory;
mod mpi;
mod phases;
mod pipeline;
#[cfg(test)]
mod tests;
pub(super) mod thresholds;
mod usage;
mod waiting;

pub use kinds::{Bottleneck, Confidence, Verdict};
pub use phases::Phase;
use thresholds::{MANY_MAJOR_FAULTS_PER_SECOND, MEMORY_NEAR_LIMIT, MIN_SECONDS};
use waiting::Times;

use super::{Figures, units};

const MAX_EVIDENCE_SENTENCES: usize = 3;

/// What a verdict rests on.
pub(super) struct Facts<'a> {
    pub job: &'a Figures<'a>,
    pub node: &'a Figures<'a>,
    /// The job's time summed over its hosts, so that numbers of CPUs are those of an average host.
    pub seconds: f64,
    pub hosts: usize,
    /// The node's number of CPUs, or 0 if that is not known.
    pub node_cpus: u32,
    /// The CPU time of the other watched jobs on those hosts meanwhile.
    pub others_cpu_seconds: f64,
}

/// A verdict before its text is made. The strongest sentence of evidence comes first.
#[derive(Clone, Debug)]
pub(super) struct Finding {
    bottleneck: Bottleneck,
    evidence: Vec<String>,
    advice: &'static str,
    confidence: Confidence,
}

/// Lowers a sentence's first letter, so that it can continue another sentence.
fn lowercase_first(sentence: &str) -> String {
    sentence[..1].to_lowercase() + &sentence[1..]
}

impl Facts<'_> {
    pub fn verdict(&self, phases: &[Phase]) -> Verdict {
        let Finding { bottleneck, mut evidence, advice, confidence } =
            self::phases::judge(self.finding(), phases);
        let shortage = self.memory_shortage();
        evidence.truncate(MAX_EVIDENCE_SENTENCES - usize::from(shortage.is_some()));
        evidence.extend(shortage);
        let killed = self.metric("oom_kills") > Some(0.0);
        let first = if killed { "First ask for more memory, or use less. " } else { "" };
        let (text, advice) = (String::new(), format!("{first}{advice}"));
        Verdict { bottleneck, spin: None, text, evidence, advice, confidence }.with_text()
    }

    pub fn finding(&self) -> Finding {
        let Some(times) = Times::of(self) else {
            return pipeline::judge(self).unwrap_or_else(|| self.unexplained(None));
        };
        if self.seconds < MIN_SECONDS {
            let length = units::seconds(self.seconds);
            return Finding {
                bottleneck: Bottleneck::Unknown,
                evidence: vec![format!("Only {length} was measured, too little to judge by.")],
                advice: "Measure for a few seconds or more.",
                confidence: Confidence::Low,
            };
        }
        let running = || {
            let mut finding = pipeline::judge(self)?;
            finding.evidence.extend(times.lesser_wait());
            Some(finding)
        };
        waiting::judge(self, &times)
            .or_else(|| usage::judge(self, &times))
            .or_else(running)
            .unwrap_or_else(|| self.unexplained(Some(&times)))
    }

    /// The finding for a job that seems busy, when no counter shows what the core did.
    fn unexplained(&self, times: Option<&Times>) -> Finding {
        let mut evidence = Vec::from_iter(self.cpu_use());
        evidence.extend(times.map(|times| {
            times.lesser_wait().unwrap_or("It hardly waited for a CPU, I/O or a lock.".to_owned())
        }));
        let ipc = self.metric("ipc").map(units::ratio);
        let advice = match (times, &ipc) {
            (Some(_), None) => {
                "Run it on a machine with hardware counters, to tell the core from memory."
            }
            _ => "Record it with the default events on a CPU that `trident-bpf list` names.",
        };
        evidence.push(match (times, ipc) {
            (_, Some(ipc)) => format!(
                "It ran {ipc} instructions a cycle, and without Top-Down nothing singles out a cause."
            ),
            (Some(_), None) => {
                "What limits it on a CPU, the core or memory, was not measured.".to_owned()
            }
            (None, None) => "Neither its waiting nor Top-Down was measured.".to_owned(),
        });
        Finding { bottleneck: Bottleneck::Unknown, evidence, advice, confidence: Confidence::Low }
    }

    fn memory_shortage(&self) -> Option<String> {
        let from = |name, least| self.metric(name).filter(|value| *value >= least);
        let signs = [
            from("oom_kills", 1.0)
                .map(|kills| format!("lost {kills:.0} of its processes for lack of memory")),
            from("memory_peak_share", MEMORY_NEAR_LIMIT)
                .map(|share| format!("reached {} of its memory limit", units::percent(share))),
            from("major_faults_per_second", MANY_MAJOR_FAULTS_PER_SECOND)
                .map(|rate| format!("took {rate:.0} major faults a second (swap or mapped files)")),
        ];
        let signs: Vec<_> = signs.into_iter().flatten().collect();
        (!signs.is_empty()).then(|| format!("It {}.", signs.join(", and ")))
    }

    fn metric(&self, name: &str) -> Option<f64> {
        self.job.number(name)
    }

    fn cpus_busy(&self) -> Option<f64> {
        Some(self.job.cpu_seconds? / self.seconds).filter(|cpus| cpus.is_finite())
    }

    /// An imported job may have shared its host, so only our own runs default to the node's CPUs.
    fn cpus_allocated(&self) -> Option<f64> {
        let node = self.job.run_queue_seconds.map(|_| f64::from(self.node_cpus));
        let allocated = self.metric("cpus_allocated").map(|all| all / self.hosts as f64);
        allocated.or(node).filter(|cpus| *cpus > 0.0)
    }

    fn cpu_use(&self) -> Option<String> {
        let busy = self.cpus_busy()?;
        let of =
            self.cpus_allocated().map(|cpus| format!(" of the {} it may use", units::cpus(cpus)));
        let each = if self.hosts > 1 { " on an average host" } else { "" };
        Some(format!("It kept {busy:.2} CPUs busy{}{each}.", of.unwrap_or_default()))
    }
}
