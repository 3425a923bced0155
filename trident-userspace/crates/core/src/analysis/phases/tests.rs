use std::time::Duration;

use jiff::SignedDuration;
use proptest::collection::vec;
use proptest::prelude::*;

use super::MAX_BINS;
use crate::analysis::example::{JOB, SECOND, group, header, job, reading, scheduler};
use crate::analysis::tests::{after, merged};
use crate::analysis::{Accumulator, Bottleneck, Per, Phase, Report, Verdict};
use crate::model::{Record, Sample, sched};
use crate::testing::seeded;

/// Threads that run, wait for a disk and wait for a socket, and instructions a cycle.
type Stage = [f64; 4];

const READING: Stage = [0.1, 0.9, 0.0, 1.0];
const FETCHING: Stage = [0.1, 0.0, 0.9, 1.0];
const COMPUTING: Stage = [1.0, 0.0, 0.0, 2.0];
const STALLING: Stage = [1.0, 0.0, 0.0, 0.5];

/// A run with a sample for each second that has a stage.
#[expect(clippy::cast_possible_truncation, reason = "counts of about a billion")]
fn records(seconds: impl IntoIterator<Item = (i64, Stage)>) -> Vec<Record> {
    let (times, core) = (scheduler(), group("cpu", 0, &["instructions", "cycles"]));
    let waits = group(sched::WAIT_PMU, 0, &[sched::DISK_WAIT_TIME, sched::SOCKET_WAIT_TIME]);
    let header = header(&[&times, &waits, &core]);
    let start = header.start;
    let sample = |(second, [cpu, disk, socket, ipc]): (i64, Stage)| {
        let read = |group, values: &[f64]| {
            let values: Vec<_> = values.iter().map(|value| (value * 1e9) as i64).collect();
            reading(group, SECOND, SECOND, &values)
        };
        let readings = vec![
            read(&times, &[cpu, 0.0, 0.0, 0.0, 0.0]),
            read(&waits, &[disk, socket]),
            read(&core, &[cpu * ipc, cpu]),
        ];
        Record::Sample(Sample {
            end: start + SignedDuration::from_secs(second + 1),
            length: Duration::from_secs(1),
            jobs: vec![(JOB, readings)],
            ..Sample::default()
        })
    };
    let samples = seconds.into_iter().map(sample);
    [Record::Header(header.into()), job(JOB, "job")].into_iter().chain(samples).collect()
}

fn run(seconds: impl IntoIterator<Item = (i64, Stage)>) -> Accumulator {
    after(Per::Job, &records(seconds))
}

fn ends(phases: &[Phase]) -> Vec<i64> {
    phases.iter().map(|phase| phase.end.duration_since(header(&[]).start).as_secs()).collect()
}

fn noisy(stage: Stage, noise: [f64; 4], size: f64) -> Stage {
    std::array::from_fn(|at| stage[at] * (1.0 + size * noise[at]))
}

fn noise(seconds: impl Into<prop::sample::SizeRange>) -> impl Strategy<Value = Vec<[f64; 4]>> {
    vec(prop::array::uniform4(-1.0..1.0), seconds)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn four_stages_are_cut_within_two_intervals(
        stages in Just([READING, FETCHING, COMPUTING, STALLING]).prop_shuffle(),
        lengths in prop::array::uniform4(5.0..120.0_f64),
        noise in noise(480),
    ) {
        let truth: [f64; 4] = std::array::from_fn(|at| lengths[..=at].iter().sum());
        // An interval in which a stage ends has a part of each.
        let mixed = |second: f64| -> Stage {
            let part = |at: usize| {
                (truth[at].min(second + 1.0) - (truth[at] - lengths[at]).max(second)).max(0.0)
            };
            std::array::from_fn(|kind| (0..4).map(|at| part(at) * stages[at][kind]).sum())
        };
        let seconds = (0..).zip(noise).take_while(|(second, _)| (second + 1) as f64 <= truth[3]);
        let run = run(seconds.map(|(at, noise)| (at, noisy(mixed(at as f64), noise, 0.15))));
        let found = ends(&run.summary().phases(JOB));
        prop_assert_eq!(found.len(), 4, "{:?} against {:?}", found, truth);
        let near = found.iter().zip(truth).all(|(end, truth)| (*end as f64 - truth).abs() <= 2.0);
        prop_assert!(near, "{found:?} against {truth:?}");
    }

    #[test]
    fn a_steady_job_is_not_cut_however_noisy(noise in noise(1..600), size in 0.0..1.0) {
        let steady = |(second, noise)| (second, noisy([2.0, 1.0, 1.0, 1.0], noise, size));
        prop_assert_eq!(run((0..).zip(noise).map(steady)).summary().phases(JOB).len(), 1);
    }
}

#[test]
fn neither_a_gap_nor_quick_alternation_nor_a_blip_makes_a_phase() {
    let gapped = run((0..20).chain(500..520).map(|second| (second, COMPUTING)));
    let phases = gapped.summary().phases(JOB);
    assert_eq!((ends(&phases), phases[0].seconds), (vec![520], 40.0));
    let alternating = run((0..600).map(|at| (at, if at % 4 < 2 { READING } else { COMPUTING })));
    assert_eq!(ends(&alternating.summary().phases(JOB)), [600]);
    let blip = run((0..60).map(|at| (at, if at == 30 { READING } else { COMPUTING })));
    assert_eq!(ends(&blip.summary().phases(JOB)), [60]);
}

#[test]
fn a_long_run_keeps_few_bins_and_its_early_change_to_the_second() {
    let stage = |at: i64| if at < 317 { READING } else { COMPUTING };
    let wobble = |at: i64| [(at as f64).sin(); 4];
    let run = run((0..20_000).map(|at| (at, noisy(stage(at), wobble(at), 0.1))));
    assert_eq!(run.histories.jobs[&JOB].current.len(), MAX_BINS);
    let phases = run.summary().phases(JOB);
    assert_eq!(ends(&phases), [317, 20_000]);
    assert_eq!(phases[0].verdict.bottleneck, Bottleneck::IoLatency);
}

fn verdict_on(stages: &[(usize, Stage)]) -> Verdict {
    let seconds = stages.iter().flat_map(|&(seconds, stage)| std::iter::repeat_n(stage, seconds));
    Report::from(run((0..).zip(seconds)).summary()).jobs.remove(0).verdict
}

#[test]
fn the_limit_that_lasted_longest_is_the_verdict_of_a_job_with_phases() {
    // The many readers of the longest phase outweigh everything else in the totals.
    let many_readers = [0.5, 20.0, 0.0, 1.0];
    let verdict = verdict_on(&[(25, FETCHING), (45, many_readers), (30, FETCHING)]);
    let steady = verdict_on(&[(30, FETCHING)]);
    assert_eq!((verdict.bottleneck, &verdict.advice), (Bottleneck::RemoteIo, &steady.advice));
    assert_eq!((verdict.confidence.name(), steady.confidence.name()), ("medium", "high"));
    assert_eq!(
        verdict.evidence[..2],
        [
            "It had 3 phases with different limits: remote data for 55% of its time and disk \
             latency for 45%.",
            "In phase 3, its working threads spent 90% of their time waiting on network sockets."
        ]
    );
}

#[test]
fn phases_with_one_limit_leave_the_verdict_to_the_totals() {
    let verdict = verdict_on(&[(20, FETCHING), (20, [1.0, 0.0, 9.0, 1.0])]);
    assert_eq!(verdict.bottleneck, Bottleneck::RemoteIo);
    assert!(!verdict.text.contains("phase"), "{}", verdict.text);
}

#[test]
fn runs_in_any_order_give_the_phases_of_the_whole() {
    let merge = merged([20, 0, 40].map(|first| {
        let stage = |at| (at, if at < 30 { FETCHING } else { COMPUTING });
        let mut records = records((first..first + 20).map(stage));
        let Record::Header(header) = &mut records[0] else { panic!("no header") };
        header.start += SignedDuration::from_secs(first);
        records
    }));
    assert_eq!(ends(&merge.report().jobs[0].phases), [30, 60]);
}
