//! How evenly threads or ranks shared the work of each place.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::{By, Calls, Place};
use crate::model::profile::{Thread, Weight};

/// A thread with less than this share of the busiest thread's work is not counted as a worker.
const MIN_WORK: f64 = 0.02;
/// Work is uneven if the busiest worker has this multiple of the mean, and is `ERRORS` standard
/// errors above it.
const UNEVEN: f64 = 1.2;
const ERRORS: f64 = 3.0;

pub struct Balance {
    /// Each working thread, or each rank.
    pub workers: Vec<String>,
    pub whole: Spread,
    /// One for each place.
    pub places: Vec<Spread>,
}

/// The workers' amounts of work: in CPU seconds, or in events if those do not measure time.
#[derive(Debug, Serialize)]
pub struct Spread {
    pub min: f64,
    pub mean: f64,
    pub max: f64,
    pub max_over_mean: Option<f64>,
    pub busiest: String,
    /// The work is more uneven than the error of sampling explains.
    pub uneven: bool,
    /// One for each worker.
    #[serde(skip)]
    pub values: Vec<f64>,
}

impl Balance {
    pub(super) fn of_threads(calls: &Calls, places: &[Place]) -> Option<Self> {
        let threads = &calls.profile.threads;
        let hosts = threads.iter().filter(|thread| thread.pid != 0).map(|thread| &thread.host);
        let one_host = hosts.clone().min() == hosts.max();
        let name = |thread: &Thread| match thread {
            Thread { comm, tid, .. } if one_host => format!("{comm} ({tid})"),
            Thread { comm, tid, host, .. } => format!("{comm} ({tid} on {host})"),
        };
        // A thread that changes its name is still one thread.
        let key = |thread: &Thread| {
            (thread.pid != 0).then(|| (thread.rank, thread.host.clone(), thread.tid))
        };
        Self::new(calls, places, key, name, MIN_WORK)
    }

    pub(super) fn of_ranks(calls: &Calls, places: &[Place]) -> Option<Self> {
        let name = |thread: &Thread| format!("rank {}", thread.rank.unwrap_or_default());
        Self::new(calls, places, |thread| thread.rank, name, 0.0)
    }

    /// `None` with fewer than two workers.
    fn new<K: Ord>(
        calls: &Calls,
        places: &[Place],
        key: impl Fn(&Thread) -> Option<K>,
        name: impl Fn(&Thread) -> String,
        least_work: f64,
    ) -> Option<Self> {
        let profile = calls.profile;
        let places_of_paths = places.iter().enumerate();
        let place_of: HashMap<usize, usize> = places_of_paths
            .flat_map(|(at, place)| place.paths.iter().map(move |path| (*path, at + 1)))
            .collect();
        // Each thread's events: the total first, and then one column for each place.
        let mut events = vec![vec![0.0; places.len() + 1]; profile.threads.len()];
        for ((path, thread), weight) in &profile.weights {
            for column in [0].iter().chain(place_of.get(&path.0)) {
                events[thread.0][*column] += weight.events as f64;
            }
        }
        let mut workers = BTreeMap::new();
        for (thread, events) in profile.threads.iter().zip(events) {
            let Some(key) = key(thread) else { continue };
            let (named, sums) = workers.entry(key).or_insert((thread, vec![0.0; events.len()]));
            *named = thread;
            sums.iter_mut().zip(events).for_each(|(sum, more)| *sum += more);
        }
        let most = workers.values().map(|(_, sums)| sums[0]).fold(0.0, f64::max);
        workers.retain(|_, (_, sums)| sums[0] >= least_work * most);
        if workers.len() < 2 || most <= 0.0 {
            return None;
        }
        let names: Vec<_> = workers.values().map(|(thread, _)| name(thread)).collect();
        let unit = calls.scale.amounts(&Weight { events: 1, ..Weight::default() }).by(By::Cpu);
        let per_sample = calls.total.by(By::Cpu) / calls.total.samples.max(1) as f64;
        let spread = |column: usize| {
            let values = workers.values().map(|(_, sums)| sums[column] * unit);
            Spread::new(values.collect(), &names, per_sample)
        };
        let (whole, places) = (spread(0), (1..=places.len()).map(spread).collect());
        Some(Self { workers: names, whole, places })
    }
}

impl Spread {
    fn new(values: Vec<f64>, names: &[String], per_sample: f64) -> Self {
        let busiest = (0..values.len()).rev().max_by(|a, b| values[*a].total_cmp(&values[*b]));
        let busiest = busiest.unwrap_or_default();
        let (max, mean) = (values[busiest], values.iter().sum::<f64>() / values.len() as f64);
        Self {
            min: values.iter().copied().fold(max, f64::min),
            mean,
            max,
            max_over_mean: (mean > 0.0).then(|| max / mean),
            busiest: names[busiest].clone(),
            // The standard error of a number of samples is its square root.
            uneven: max > UNEVEN * mean && max - mean > ERRORS * (max * per_sample).sqrt(),
            values,
        }
    }
}
