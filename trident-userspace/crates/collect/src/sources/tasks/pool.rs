//! Shares out a pool among its threads, without losing a count. In a storm of switches most slices
//! are not read separately, and their counts go to the pool.

use super::counts::Counts;
use super::layout::Layout;
use super::slots::{Change, Role};
use crate::sources::scaled;

/// A thread's estimate starts from the job's rate per CPU time, with the weight of this many
/// samples. So a thread that was sampled once or never still gets a fair share.
const PRIOR_SAMPLES: f64 = 2.0;

/// Shares out each owner's pools among its threads, and drops the pools that are then empty.
/// `changes` must be sorted by owner, with an owner's pools first.
pub fn share_out_all(layout: &Layout, changes: &mut Vec<Change>) {
    for of_owner in changes.chunk_by_mut(|a, b| a.owner == b.owner) {
        let pools = of_owner.partition_point(|change| change.role == Role::Pool);
        let (pools, threads) = of_owner.split_at_mut(pools);
        let mut threads: Vec<_> = threads.iter_mut().map(|change| &mut change.counts).collect();
        for pool in pools {
            share_out(layout, &mut pool.counts, &mut threads);
        }
    }
    changes.retain(|change| change.role != Role::Pool || !change.counts.is_zero());
}

/// Moves the counts of `pool` to the threads that had unread slices in the same counter set. The
/// counts of a set without such a thread stay in `pool`.
fn share_out(layout: &Layout, pool: &mut Counts, threads: &mut [&mut Counts]) {
    for row in 0..layout.counter_sets.len() {
        let all = threads.iter_mut().map(|counts| &mut **counts);
        let mut sharers: Vec<_> =
            all.filter(|counts| counts.rows()[row].unread_slices != 0).collect();
        if sharers.is_empty() {
            continue;
        }
        let unread_ns: Vec<f64> =
            sharers.iter().map(|counts| counts.rows()[row].unread_ns as f64 + 1.0).collect();
        let all_unread_ns: f64 = unread_ns.iter().sum();

        for column in layout.columns(row) {
            let total = std::mem::take(&mut pool.tallies_mut()[column].count);
            let expected = |(counts, unread_ns): (&&mut Counts, &f64)| {
                let slices = counts.rows()[row];
                let by_time = total as f64 * unread_ns / all_unread_ns;
                let by_sample =
                    counts.tallies()[column].sampled as f64 * slices.unread_slices as f64;
                (by_sample + PRIOR_SAMPLES * by_time)
                    / (slices.sampled_slices as f64 + PRIOR_SAMPLES)
            };
            let weights: Vec<f64> = sharers.iter().zip(&unread_ns).map(expected).collect();
            for (counts, part) in sharers.iter_mut().zip(apportion(total, &weights)) {
                counts.tallies_mut()[column].count += part;
            }
        }
        let missed_ns = std::mem::take(&mut pool.rows_mut()[row].missed_ns);
        for (set, total) in missed_ns.into_iter().enumerate() {
            for (counts, part) in sharers.iter_mut().zip(apportion(total, &unread_ns)) {
                counts.rows_mut()[row].missed_ns[set] += part;
            }
        }
    }
}

/// Splits `total` into integers, in proportion to the weights, that add up to it exactly.
fn apportion(total: u64, weights: &[f64]) -> impl Iterator<Item = u64> {
    let whole: f64 = weights.iter().sum();
    let (mut weighed, mut given) = (0.0, 0);
    weights.iter().enumerate().map(move |(index, weight)| {
        weighed += weight;
        let due = if index + 1 == weights.len() {
            total
        } else {
            scaled(total, weighed / whole).clamp(given, total)
        };
        due - std::mem::replace(&mut given, due)
    })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use trident_core::model::{JobId, Series, Task, TaskId, TaskKind};
    use trident_core::testing::seeded;

    use super::*;
    use crate::host::perf::Encoding;
    use crate::jobs::JobRef;
    use crate::plan::{Counter, Plan};

    fn one_counter() -> Layout {
        let counter = Counter { series: Series::counter("faults"), encoding: Encoding::default() };
        let plan = Plan { software: vec![counter], ..Plan::default() };
        Layout::new(&plan, &bytemuck::Zeroable::zeroed()).unwrap()
    }

    /// Shares `total` between threads given as (unread slices, their time, samples, their count).
    /// Returns the threads' counts, and what is left in the pool.
    fn shared(total: u64, threads: &[(u64, u64, u64, u64)]) -> (Vec<u64>, u64) {
        let layout = one_counter();
        let mut pool = layout.zero();
        (pool.tallies_mut()[0].count, pool.rows_mut()[0].missed_ns[0]) = (total, total);
        let thread = |&(slices, time, samples, sampled): &(u64, u64, u64, u64)| {
            let mut counts = layout.zero();
            let row = &mut counts.rows_mut()[0];
            (row.unread_slices, row.unread_ns, row.sampled_slices) = (slices, time, samples);
            counts.tallies_mut()[0].sampled = sampled;
            counts
        };
        let mut threads: Vec<Counts> = threads.iter().map(thread).collect();
        share_out(&layout, &mut pool, &mut threads.iter_mut().collect::<Vec<_>>());
        let missed = threads.iter().chain([&pool]).map(|counts| counts.rows()[0].missed_ns[0]);
        assert_eq!(missed.sum::<u64>(), total, "missed time is shared out too");
        (threads.iter().map(|counts| counts.tallies()[0].count).collect(), pool.tallies()[0].count)
    }

    #[test]
    fn samples_decide_the_shares_whatever_the_times() {
        // 3 counts in each of 100,000 slices, and 1 in each of 200,000.
        let (parts, _) =
            shared(500_000, &[(100_000, 1_000_000, 1500, 4500), (200_000, 9_000_000, 1700, 1700)]);
        assert!(parts[0].abs_diff(300_000) < 500, "{parts:?}");
    }

    #[test]
    fn without_samples_time_decides() {
        let threads = [(5, 99_999, 0, 0), (5, 299_999, 0, 0), (0, 0, 0, 0)];
        assert_eq!(shared(1000, &threads), (vec![250, 750, 0], 0));
    }

    #[test]
    fn a_pool_goes_to_its_owners_threads_and_is_kept_if_it_has_none() {
        let layout = one_counter();
        let change = |(owner, role, count)| {
            let mut counts = layout.zero();
            counts.tallies_mut()[0].count = count;
            counts.rows_mut()[0].unread_slices = u64::from(role == Role::Running);
            let (id, job, kind) = (TaskId(0), JobId(1), TaskKind::Thread);
            let (comm, process_comm) = Default::default();
            let task = Task { id, job, kind, pid: 1, tid: 1, process_start: 0, comm, process_comm };
            let (charged, is_new, parent, user) = (JobRef { job, part: None }, false, 0, [0; 2]);
            Change { owner, charged, role, task, is_new, parent, user, counts, activity: 0.0 }
        };
        let mut changes =
            [(1, Role::Pool, 30), (1, Role::Running, 5), (2, Role::Pool, 7)].map(change).into();
        share_out_all(&layout, &mut changes);
        let left = changes.iter().map(|change| (change.role, change.counts.tallies()[0].count));
        assert_eq!(left.collect::<Vec<_>>(), [(Role::Running, 35), (Role::Pool, 7)]);
    }

    proptest! {
    #![proptest_config(seeded())]
            #[test]
            fn no_count_is_lost_or_made(total in 0..u64::MAX / 2, threads in vec((0..4u64, 0..9999u64, 0..3u64, 0..9u64), 0..9)) {
                let (parts, left) = shared(total, &threads);
                prop_assert_eq!(parts.iter().sum::<u64>() + left, total);
            }
        }
}
