//! The time that one run's working threads spent in each place.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::tree::{Position, Tree};
use crate::model::Profile;

/// A thread is a worker if it ran in a parallel region, or for this share of the busiest's time.
const MIN_WORKING_SHARE: f64 = 0.05;

/// What is compared of a job.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub profile: &'a Profile,
    pub seconds: f64,
    pub cpu_seconds: f64,
}

/// Seconds in a place and beneath it, running or blocked.
#[derive(Clone, Copy, Default)]
pub struct Time {
    /// The time of the thread that spent the longest there.
    pub slowest: f64,
    pub sum: f64,
    /// The number of threads that spent any time there.
    pub threads: u32,
}

pub struct Times {
    /// The time in each node of the tree. A caller's time leaves out its calls into a runtime.
    pub nodes: Vec<Time>,
    pub workers: u32,
    /// Whether each worker is a rank of its own.
    pub are_ranks: bool,
    pub run_queue_seconds: f64,
    /// The CPU time that one sample stands for.
    pub sample_seconds: f64,
}

#[derive(Default)]
struct Worker {
    rank: Option<u32>,
    running: f64,
    run_queue: f64,
    in_region: bool,
    places: Vec<(usize, f64)>,
}

impl Times {
    pub fn new(side: Side, positions: &[Position], tree: &Tree) -> Self {
        let workers = workers(side, positions);
        let mut nodes = vec![Time::default(); tree.len()];
        for worker in &workers {
            let mut pending: BTreeMap<usize, f64> = BTreeMap::new();
            for (node, seconds) in &worker.places {
                *pending.entry(*node).or_default() += seconds;
            }
            // Children have higher indices than their parents, so they are summed first.
            while let Some((index, seconds)) = pending.pop_last() {
                let (time, node) = (&mut nodes[index], tree.node(index));
                time.slowest = time.slowest.max(seconds);
                time.sum += seconds;
                time.threads += 1;
                if let Some(parent) = node.parent.filter(|_| node.runtime.is_none()) {
                    *pending.entry(parent).or_default() += seconds;
                }
            }
        }
        let samples: f64 = side.profile.weights.values().map(|weight| weight.samples as f64).sum();
        let ranks: HashSet<_> = workers.iter().filter_map(|worker| worker.rank).collect();
        Self {
            nodes,
            workers: workers.len().try_into().unwrap_or(u32::MAX),
            are_ranks: ranks.len() == workers.len(),
            run_queue_seconds: workers.iter().map(|worker| worker.run_queue).sum(),
            sample_seconds: side.cpu_seconds / samples.max(1.0),
        }
    }
}

fn workers(Side { profile, cpu_seconds, .. }: Side, positions: &[Position]) -> Vec<Worker> {
    let cpu_time = profile.share_out(cpu_seconds);
    let mut threads: BTreeMap<_, Worker> = BTreeMap::new();
    for ((path, thread), weight) in &profile.weights {
        let (thread, position) = (&profile.threads[thread.0], positions[path.0]);
        // Threads past the limit share one row, so the slowest of them is not known.
        if thread.pid == 0 {
            continue;
        }
        // The key leaves out the thread's name, which can change.
        let worker = threads.entry((&thread.host, thread.pid, thread.tid)).or_default();
        let running = cpu_time.of(weight);
        worker.rank = worker.rank.or(thread.rank);
        worker.running += running;
        worker.run_queue += weight.run_queue_ns as f64 / 1e9;
        worker.in_region |= position.in_region;
        let seconds = running + weight.blocked_ns as f64 / 1e9;
        worker.places.extend(position.node.filter(|_| seconds > 0.0).map(|node| (node, seconds)));
    }
    let mut busiest: HashMap<Option<u32>, f64> = HashMap::new();
    for Worker { rank, running, .. } in threads.values() {
        busiest.entry(*rank).and_modify(|most| *most = most.max(*running)).or_insert(*running);
    }
    // If some threads have ranks, the threads without one belong to the launcher.
    let has_ranks = busiest.keys().any(Option::is_some);
    let works = |worker: &Worker| {
        worker.rank.is_some() == has_ranks
            && (worker.in_region || worker.running > MIN_WORKING_SHARE * busiest[&worker.rank])
    };
    threads.into_values().filter(works).collect()
}
