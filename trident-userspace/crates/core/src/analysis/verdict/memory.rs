//! A job that waits for data: is it the bandwidth or the latency, and whose traffic is it?

use super::thresholds::{
    OWN_TRAFFIC_SHARE, PAGE_EMPTY_SHARE, PAGE_MISS_SHARE, REMOTE_MEMORY_SHARE, SATURATED_MEMORY,
    STREAMING_BYTES_PER_CPU_SECOND,
};
use super::{Bottleneck, Confidence, Facts, Finding};
use crate::analysis::metrics::traffic::LINE_BYTES;
use crate::analysis::units::{bandwidth, percent};

const FOR_TRAFFIC: &str = "Move fewer bytes: use smaller types, and work on blocks that fit in \
                           the cache.";
const FOR_NEIGHBOURS: &str =
    "Run it beside jobs that need less memory bandwidth, or put fewer jobs on the node.";
const FOR_LAYOUT: &str = "Keep data that is used together side by side, and go through it in \
                          order: arrays instead of linked objects. Try huge pages.";

pub fn is_streaming(facts: &Facts) -> bool {
    saturation(facts).is_some() || stream(facts).is_some()
}

fn saturation(facts: &Facts) -> Option<f64> {
    facts.node.number("memory_utilization").filter(|share| *share >= SATURATED_MEMORY)
}

/// The job's traffic for each busy CPU, if that is near what one core can draw.
fn stream(facts: &Facts) -> Option<f64> {
    let misses = || Some(facts.metric("last_level_misses_per_second")? * LINE_BYTES);
    let bytes = facts.metric("memory_bytes_per_second").or_else(misses)?;
    let each = bytes / (facts.cpus_busy()? * facts.hosts as f64);
    Some(each).filter(|each| each.is_finite() && *each >= STREAMING_BYTES_PER_CPU_SECOND)
}

/// `why` says what points to memory, and `confidence` how firmly.
pub fn judge(facts: &Facts, why: Option<String>, confidence: Confidence) -> Finding {
    let (bottleneck, detail, advice, most) = if let Some(used) = saturation(facts) {
        let (text, advice) = saturated(facts, used);
        (Bottleneck::MemoryBandwidth, Some(text), advice, Confidence::High)
    } else if let Some(each) = stream(facts) {
        let text = format!("Each busy CPU drew about {} from memory.", bandwidth(each));
        (Bottleneck::MemoryBandwidth, Some(text), FOR_TRAFFIC, Confidence::Medium)
    } else {
        let used = facts.node.number("memory_utilization");
        let (text, advice) = unsaturated(facts, used);
        let most = used.map_or(Confidence::Medium, |_| Confidence::High);
        (Bottleneck::MemoryLatency, text, advice, most)
    };
    let evidence = why.into_iter().chain(detail).collect();
    Finding { bottleneck, evidence, advice, confidence: confidence.min(most) }
}

fn saturated(facts: &Facts, used: f64) -> (String, &'static str) {
    let start = format!("The node's memory ran at {} of its peak", percent(used));
    let job_share = facts.metric("memory_traffic_share").filter(|share| *share < OWN_TRAFFIC_SHARE);
    let conflicts = facts.node.number("dram_page_miss").filter(|share| *share >= PAGE_MISS_SHARE);
    if let Some(own) = job_share.map(percent) {
        let rest = format!("but only about {own} was this job's: the rest is its neighbours'");
        return (format!("{start}, {rest}."), FOR_NEIGHBOURS);
    }
    let Some(conflicts) = conflicts.map(percent) else { return (format!("{start}."), FOR_TRAFFIC) };
    let sign = format!("{conflicts} of accesses changed DRAM page, a sign of poor layout");
    (format!("{start}, and {sign}."), FOR_LAYOUT)
}

fn unsaturated(facts: &Facts, used: Option<f64>) -> (Option<String>, &'static str) {
    let remote = facts.metric("remote_memory_share").filter(|share| *share >= REMOTE_MEMORY_SHARE);
    if let Some(remote) = remote.map(percent) {
        let text =
            format!("Another socket or NUMA node served {remote} of its accesses to memory.");
        return (Some(text), "Bind the job and its memory to one NUMA node, as with numactl.");
    }
    let empty = facts.node.number("dram_page_empty").filter(|share| *share >= PAGE_EMPTY_SHARE);
    let signs = [
        used.map(|used| format!("ran at only {} of its peak", percent(used))),
        empty.map(|share| {
            format!("had no page open for {} of accesses, so they are scattered", percent(share))
        }),
    ];
    let signs: Vec<_> = signs.into_iter().flatten().collect();
    let text = (!signs.is_empty()).then(|| format!("The node's memory {}.", signs.join(", and ")));
    (text, FOR_LAYOUT)
}
