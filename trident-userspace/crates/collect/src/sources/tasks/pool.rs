//! Shares out what a job counted over the unread slices of a storm, without losing a count.

use super::{counts::Counts, layout::Layout};
use crate::sources::scaled;

/// A thread's estimate starts from the job's rate per CPU time, with the weight of this many
/// samples, so that one that was sampled once or never still gets a fair part.
const PRIOR_SAMPLES: f64 = 2.0;

/// Moves the counts of `pool` to the threads that had unread slices in the same phase. What has no
/// such thread stays in `pool`.
pub fn share_out(layout: &Layout, pool: &mut Counts, threads: &mut [&mut Counts]) {
    for row in 0..layout.phases.len() {
        let mut claimants: Vec<_> = threads
            .iter_mut()
            .map(|counts| &mut **counts)
            .filter(|counts| counts.rows()[row].unread_slices != 0)
            .collect();
        if claimants.is_empty() {
            continue;
        }
        let unread_ns: Vec<f64> =
            claimants.iter().map(|counts| counts.rows()[row].unread_ns as f64 + 1.0).collect();
        let all_unread_ns: f64 = unread_ns.iter().sum();

        for column in layout.columns(row) {
            let total = std::mem::take(&mut pool.tallies_mut()[column].count);
            let expected = |(counts, unread_ns): (&&mut Counts, &f64)| {
                let own = counts.rows()[row];
                let by_time = total as f64 * unread_ns / all_unread_ns;
                let by_sample = counts.tallies()[column].sampled as f64 * own.unread_slices as f64;
                (by_sample + PRIOR_SAMPLES * by_time) / (own.sampled_slices as f64 + PRIOR_SAMPLES)
            };
            let weights: Vec<f64> = claimants.iter().zip(&unread_ns).map(expected).collect();
            for (counts, part) in claimants.iter_mut().zip(apportion(total, &weights)) {
                counts.tallies_mut()[column].count += part;
            }
        }
        for (set, total) in
            std::mem::take(&mut pool.rows_mut()[row].missed_ns).into_iter().enumerate()
        {
            for (counts, part) in claimants.iter_mut().zip(apportion(total, &unread_ns)) {
                counts.rows_mut()[row].missed_ns[set] += part;
            }
        }
    }
}

/// Whole parts, in proportion to the weights, that add up to `total`.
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
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::{
        host::perf::Encoding,
        plan::{Counter, Plan},
    };
    use trident_core::model::Series;

    /// Shares `total` between threads given as (unread slices, their time, samples, their count).
    fn shared(total: u64, threads: &[(u64, u64, u64, u64)]) -> (Vec<u64>, u64) {
        let software =
            vec![Counter { series: Series::counter("page-faults"), encoding: Encoding::default() }];
        let layout =
            Layout::new(&Plan { software, ..Plan::default() }, &bytemuck::Zeroable::zeroed())
                .unwrap();
        let mut pool = layout.zero();
        pool.tallies_mut()[0].count = total;
        let mut threads: Vec<Counts> = threads
            .iter()
            .map(|&(slices, time, samples, sampled)| {
                let mut counts = layout.zero();
                let row = &mut counts.rows_mut()[0];
                (row.unread_slices, row.unread_ns, row.sampled_slices) = (slices, time, samples);
                counts.tallies_mut()[0].sampled = sampled;
                counts
            })
            .collect();
        share_out(&layout, &mut pool, &mut threads.iter_mut().collect::<Vec<_>>());
        (threads.iter().map(|counts| counts.tallies()[0].count).collect(), pool.tallies()[0].count)
    }

    #[test]
    fn samples_decide_the_shares_whatever_the_times() {
        let (parts, _) =
            shared(400_000, &[(100_000, 1_000_000, 1500, 4500), (100_000, 9_000_000, 1700, 1700)]);
        assert!(parts[0].abs_diff(300_000) < 500, "{parts:?}");
    }

    #[test]
    fn without_samples_time_decides() {
        assert_eq!(
            shared(1000, &[(5, 99_999, 0, 0), (5, 299_999, 0, 0), (0, 0, 0, 0)]),
            (vec![250, 750, 0], 0)
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]
        #[test]
        fn no_count_is_lost_or_made(total in 0..u64::MAX / 2, threads in vec((0..4u64, 0..9999u64, 0..3u64, 0..9u64), 0..9)) {
            let (parts, left) = shared(total, &threads);
            prop_assert_eq!(parts.iter().sum::<u64>() + left, total);
        }
    }
}
