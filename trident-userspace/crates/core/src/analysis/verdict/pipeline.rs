//! What the core did while the job ran: by Top-Down, or failing that by its misses.

use super::thresholds::{
    BACKEND_BOUND, BAD_SPECULATION, CLEAR_LOSS, FRONTEND_BOUND, HEAVY_OPERATIONS, HIGH_IPC,
    LOW_IPC, MANY_BRANCH_MISSES, MANY_LAST_LEVEL_MISSES, NOTABLE_SMT_CONTENTION, RETIRING, RIVAL,
};
use super::{Bottleneck, Confidence, Facts, Finding, memory};
use crate::analysis::units::{percent, ratio};
use crate::catalog::LEVEL_1;
use crate::model::Value;

const LAST_LEVEL_MISSES: &str = "last_level_misses_per_kilo_instruction";
const BRANCH_MISSES: &str = "branch_misses_per_kilo_instruction";

const FOR_BRANCHES: &str = "Make branches predictable (sort the data, or compute both sides), or \
                            build with profile-guided optimisation.";
const FOR_EFFICIENT: &str =
    "Only fewer instructions will make it faster: a better algorithm, or vector instructions.";

/// A metric of level 1, its threshold, words for what the slots were lost to, and its analysis.
type Loss = (&'static str, f64, &'static str, fn(&Facts) -> Finding);

const LOSSES: [Loss; 3] = [
    ("frontend_bound", FRONTEND_BOUND, "waiting for instructions", frontend),
    ("bad_speculation", BAD_SPECULATION, "on work that was thrown away", speculation),
    ("backend_bound", BACKEND_BOUND, "waiting for data or a busy unit", backend),
];

pub fn judge(facts: &Facts) -> Option<Finding> {
    top_down(facts).or_else(|| by_misses(facts))
}

fn top_down(facts: &Facts) -> Option<Finding> {
    let retiring = facts.metric("retiring")?;
    // The thresholds apply to the slots that the core's other hardware thread left to this one.
    let shared = facts.metric("smt_contention").unwrap_or(0.0);
    let usable = 1.0 - shared;
    let losses = LOSSES.iter().map(|loss| Some((facts.metric(loss.0)?, loss)));
    let mut losses = losses.collect::<Option<Vec<_>>>()?;
    losses.retain(|(share, loss)| *share > loss.1 * usable && retiring <= RETIRING * usable);
    losses.sort_by(|a, b| a.0.total_cmp(&b.0));
    let worst = losses.pop();
    let is_estimate = |name| matches!(facts.job.metrics.get(name), Some(Value::Estimated(..)));
    let estimated = LEVEL_1.into_iter().any(is_estimate);
    let sibling = if shared >= NOTABLE_SMT_CONTENTION {
        format!("; {} went to its other hardware thread", percent(shared))
    } else {
        String::new()
    };
    let (about, useful) = (if estimated { "about " } else { "" }, percent(retiring));
    let (mut finding, first, clear) = if let Some((share, (_, _, how, read))) = worst {
        let lost = percent(share);
        let rival = losses.pop().filter(|(next, _)| *next >= RIVAL * share);
        let also = rival.map(|(next, (_, _, how, _))| format!(" {} {how},", percent(next)));
        let text = format!(
            "The core spent {about}{lost} of its capacity {how},{} and {useful} on useful work\
             {sibling}.",
            also.unwrap_or_default()
        );
        (read(facts), text, share >= CLEAR_LOSS * usable && rival.is_none())
    } else {
        let text =
            format!("The core spent {about}{useful} of its capacity on useful work{sibling}.");
        (efficient(facts), text, retiring > RETIRING * usable)
    };
    finding.evidence.insert(0, first);
    finding.evidence.extend(ipc(facts));
    if estimated || !clear {
        finding.confidence = finding.confidence.min(Confidence::Medium);
    }
    Some(finding)
}

fn by_misses(facts: &Facts) -> Option<Finding> {
    let per_cycle = facts.metric("ipc")?;
    let many = |name, least| facts.metric(name) >= Some(least);
    let mut finding = if per_cycle >= HIGH_IPC {
        efficient(facts)
    } else if per_cycle < LOW_IPC
        && (many(LAST_LEVEL_MISSES, MANY_LAST_LEVEL_MISSES) || memory::is_streaming(facts))
    {
        memory::judge(facts, last_level_misses(facts), Confidence::Low)
    } else if many(BRANCH_MISSES, MANY_BRANCH_MISSES) {
        speculation(facts)
    } else {
        return None;
    };
    finding.evidence.splice(..0, ipc(facts));
    finding.evidence.push("Top-Down, which would confirm this, was not measured.".to_owned());
    Some(Finding { confidence: Confidence::Low, ..finding })
}

fn confident(bottleneck: Bottleneck, evidence: Option<String>, advice: &'static str) -> Finding {
    Finding { bottleneck, evidence: Vec::from_iter(evidence), advice, confidence: Confidence::High }
}

fn pair(facts: &Facts, first: &str, second: &str) -> Option<(f64, f64)> {
    facts.metric(first).zip(facts.metric(second))
}

fn ipc(facts: &Facts) -> Option<String> {
    Some(format!("It ran {} instructions a cycle.", ratio(facts.metric("ipc")?)))
}

fn last_level_misses(facts: &Facts) -> Option<String> {
    let misses = ratio(facts.metric(LAST_LEVEL_MISSES)?);
    let stalls = facts.metric("dispatch_stall_share").map(percent);
    let stalls = stalls.map(|share| format!(", and the core was stalled in {share} of its cycles"));
    let stalls = stalls.unwrap_or_default();
    Some(format!("In a thousand instructions it went to main memory {misses} times{stalls}."))
}

fn efficient(facts: &Facts) -> Finding {
    let heavy = facts.metric("heavy_operations").filter(|share| *share > HEAVY_OPERATIONS);
    let heavy = heavy
        .map(|share| format!("But {} went on complex or microcoded instructions.", percent(share)));
    let vector = facts.metric("vector_share").map(|share| {
        format!("Vector instructions did {} of its floating-point work.", percent(share))
    });
    confident(Bottleneck::Efficient, heavy.or(vector), FOR_EFFICIENT)
}

fn frontend(facts: &Facts) -> Finding {
    let split = pair(facts, "fetch_latency", "fetch_bandwidth").map(|(none, few)| {
        let (none, few) = (percent(none), percent(few));
        format!("For {none} no instructions arrived, as with large code, and for {few} too few.")
    });
    let advice = "Make the hot code smaller and closer together: build with link-time and \
                  profile-guided optimisation, link statically, or put the code on huge pages.";
    confident(Bottleneck::Frontend, split, advice)
}

fn speculation(facts: &Facts) -> Finding {
    let split = pair(facts, "branch_mispredicts", "machine_clears");
    if let Some((_, clears)) = split.filter(|(branches, clears)| clears > branches) {
        let text = format!("Restarts of the core, not branches, cost {}.", percent(clears));
        let advice = "Look for threads that write to the same cache line, or self-modifying code.";
        return confident(Bottleneck::Speculation, Some(text), advice);
    }
    let count = facts.metric(BRANCH_MISSES).map(|misses| {
        format!("In a thousand instructions it guessed {} branches wrong.", ratio(misses))
    });
    let share =
        split.map(|(share, _)| format!("Wrongly guessed branches cost {}.", percent(share)));
    confident(Bottleneck::Speculation, count.or(share), FOR_BRANCHES)
}

/// Decides between memory and the execution units, by the best evidence that was measured.
fn backend(facts: &Facts) -> Finding {
    let misses = facts.metric(LAST_LEVEL_MISSES);
    let (is_memory, evidence, confidence) =
        if let Some((memory, core)) = pair(facts, "memory_bound", "core_bound") {
            let (data, units) = (percent(memory), percent(core));
            let text = format!("Waiting for data cost {data}, and busy execution units {units}.");
            let close = memory.min(core) >= RIVAL * memory.max(core);
            (memory > core, Some(text), if close { Confidence::Medium } else { Confidence::High })
        } else if misses >= Some(MANY_LAST_LEVEL_MISSES) {
            (true, last_level_misses(facts), Confidence::Medium)
        } else if let Some((memory, arithmetic)) =
            pair(facts, "memory_port_utilization", "arithmetic_port_utilization")
        {
            let text = format!(
                "Its load and store ports were {} busy, and its arithmetic ports {}.",
                percent(memory),
                percent(arithmetic)
            );
            (memory > arithmetic, Some(text), Confidence::Medium)
        } else if misses.is_some() {
            (memory::is_streaming(facts), last_level_misses(facts), Confidence::Low)
        } else {
            let text = "Nothing measured tells memory from arithmetic; memory is the usual cause.";
            (true, Some(text.to_owned()), Confidence::Low)
        };
    if is_memory {
        return memory::judge(facts, evidence, confidence);
    }
    let advice = "Use vector instructions (build for this CPU), avoid divisions and square roots, \
                  and break up long chains of dependent operations.";
    Finding { confidence, ..confident(Bottleneck::Compute, evidence, advice) }
}
