//! Jobs that nothing holds up, and that leave their CPUs unused.

use super::thresholds::{IDLE_CPUS, LOW_EFFICIENCY, MIN_ACTIVE, SPARE_CPUS};
use super::{Bottleneck, Confidence, Facts, Finding, Times, lowercase_first, pipeline};
use crate::analysis::metrics::unreaped;
use crate::analysis::units::percent;

pub fn judge(facts: &Facts, times: &Times) -> Option<Finding> {
    let mut evidence = Vec::from_iter(facts.cpu_use());
    if times.active() >= MIN_ACTIVE {
        return too_few_threads(facts, times, evidence);
    }
    if times.active() + unreaped::seconds(facts.job) / facts.seconds >= MIN_ACTIVE {
        let why =
            "It had processes that nobody reaped, and what those waited for was not measured.";
        evidence.push(why.to_owned());
        let advice =
            "Run it with sudo, or have the parent wait for its children and not ignore SIGCHLD.";
        let (bottleneck, confidence) = (Bottleneck::Unknown, Confidence::Low);
        return Some(Finding { bottleneck, evidence, advice, confidence });
    }
    let asleep = percent(1.0 - times.active());
    let (sentence, confidence) = if facts.metric("sleep_seconds").is_some() {
        (format!("It slept, or had no process, for {asleep} of the time."), Confidence::High)
    } else {
        let disk = if facts.metric("disk_wait_seconds").is_some() { "" } else { "a disk, " };
        let text =
            format!("For {asleep} of the time it waited for something that was not measured");
        (format!("{text}, such as {disk}a timer, a socket or a lock."), Confidence::Low)
    };
    evidence.push(sentence);
    evidence.extend(times.lesser_wait());
    let bottleneck =
        if times.running < IDLE_CPUS { Bottleneck::Idle } else { Bottleneck::Underused };
    let advice = "See whether it waits for a timer, for input, or for a process outside the job; \
                  if it has no work, free its CPUs.";
    Some(Finding { bottleneck, evidence, advice, confidence })
}

fn too_few_threads(facts: &Facts, times: &Times, mut evidence: Vec<String>) -> Option<Finding> {
    let allocated = facts.cpus_allocated()?;
    // A job that may run anywhere on the node is not to blame for the CPUs that others fill.
    let whole_node = allocated >= f64::from(facts.node_cpus);
    let taken = if whole_node { facts.others_cpu_seconds / facts.seconds } else { 0.0 };
    let unused = allocated - taken - times.running;
    if unused <= SPARE_CPUS || 1.0 - unused / allocated >= LOW_EFFICIENCY {
        return None;
    }
    evidence.push(if whole_node {
        format!("That is the whole node, where {unused:.1} CPUs ran no watched job.")
    } else {
        format!("That is an efficiency of {}.", percent(times.running / allocated))
    });
    // The author of a serial program still wants to know what limited its one thread.
    let core = pipeline::judge(facts).map(|Finding { bottleneck, evidence, .. }| {
        let (headline, _) = bottleneck.words();
        format!("On a CPU it was {}: {}", lowercase_first(headline), lowercase_first(&evidence[0]))
    });
    evidence.extend(core.or_else(|| times.lesser_wait()));
    Some(Finding {
        bottleneck: Bottleneck::Underused,
        evidence,
        advice: "Run more threads or processes, or ask for fewer CPUs.",
        confidence: if whole_node { Confidence::Medium } else { Confidence::High },
    })
}
