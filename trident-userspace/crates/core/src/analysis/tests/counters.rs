use std::sync::Arc;

use super::{after, count};
use crate::analysis::Amount::{self, Scaled, Whole};
use crate::analysis::example::{JOB, group, header, job, ran, reading, sample, server, thread};
use crate::analysis::{Figures, Per};
use crate::model::{Group, Note, NoteCode, Place, Reading, Record, Sample, SeriesKind};

/// The count and estimate of the event `x` for a job, and its one task, with these readings.
fn count_of_x(groups: &[&Arc<Group>], readings: Vec<Reading>) -> (Option<Amount>, Option<Amount>) {
    let mut records = vec![Record::Header(header(groups).into()), job(JOB, "job")];
    records.push(Record::Task(thread(1, 7, 7, "task")));
    records
        .extend(readings.into_iter().map(|r| Record::Sample(sample(vec![ran(1, vec![r], false)]))));
    let run = after(Per::Thread, &records);
    let summary = run.summary();
    let of_job = count(&summary.jobs().next().unwrap().1, "x");
    assert_eq!(count(&summary.task(summary.tasks(JOB)[0]), "x"), of_job);
    of_job
}

#[test]
fn an_idle_job_counts_zero_and_a_group_without_a_turn_is_not_measured() {
    let g = group("cpu", 1, &["x"]);
    assert_eq!(count_of_x(&[&g], vec![]), (Some(Whole(0)), None));
    assert_eq!(count_of_x(&[&g], vec![reading(&g, 100, 100, &[0])]), (Some(Whole(0)), None));
    assert_eq!(count_of_x(&[&g], vec![reading(&g, 100, 0, &[0])]), (None, None));
}

#[test]
fn a_count_from_a_quarter_of_the_time_is_estimated_at_four_times_as_much() {
    let g = group("cpu", 1, &["x"]);
    let readings = vec![reading(&g, 100, 0, &[0]), reading(&g, 100, 50, &[30])];
    assert_eq!(count_of_x(&[&g], readings), (Some(Whole(30)), Some(Whole(120))));
}

#[test]
fn groups_that_take_turns_with_one_event_add_up_their_counts_and_their_coverage() {
    let (a, b) = (group("cpu", 1, &["x"]), group("cpu", 2, &["x"]));
    let turns = |ns| vec![reading(&a, 100, ns, &[10]), reading(&b, 100, ns, &[20])];
    assert_eq!(count_of_x(&[&a, &b], turns(25)), (Some(Whole(30)), Some(Whole(60))));
    assert_eq!(count_of_x(&[&a, &b], turns(50)), (Some(Whole(30)), None));
}

#[test]
fn each_kind_of_core_is_scaled_by_its_own_coverage() {
    let (big, small) = (group("cpu_core", 1, &["x"]), group("cpu_atom", 1, &["x"]));
    let both = |ns, n| vec![reading(&big, 100, 100, &[900]), reading(&small, 100, ns, &[n])];
    assert_eq!(count_of_x(&[&big, &small], both(100, 50)), (Some(Whole(950)), None));
    assert_eq!(count_of_x(&[&big, &small], both(25, 50)), (Some(Whole(950)), Some(Whole(1100))));
    assert_eq!(count_of_x(&[&big, &small], both(0, 0)), (Some(Whole(900)), Some(Whole(1800))));
}

#[test]
fn a_reference_and_a_repeat_within_a_group_are_not_counted_again() {
    let (always, mut turn) = (group("cpu", 0, &["x", "x"]), group("cpu", 1, &["x"]));
    Arc::make_mut(&mut turn).series[0].kind = SeriesKind::Reference;
    let readings = vec![reading(&always, 100, 100, &[80, 80]), reading(&turn, 100, 50, &[40])];
    assert_eq!(count_of_x(&[&always, &turn], readings), (Some(Whole(80)), None));
}

#[test]
fn a_scale_gives_the_events_own_unit() {
    let mut g = group("software", 0, &["x"]);
    Arc::make_mut(&mut g).series[0].scale = 0.25;
    let count = count_of_x(&[&g], vec![reading(&g, 2, 1, &[10])]);
    assert_eq!(count, (Some(Scaled(2.5)), Some(Scaled(5.0))));
}

#[test]
fn sums_stay_exact_past_64_bits_in_a_group_that_the_header_lacks() {
    let g = group("cpu", 9, &["x"]);
    for value in [i64::MAX, i64::MIN] {
        let sum = count_of_x(&[], vec![reading(&g, 1, 1, &[value]); 5]);
        assert_eq!(sum, (Some(Whole(5 * i128::from(value))), None));
    }
}

#[test]
fn a_socket_includes_its_pcie_stacks_which_have_only_their_own_metrics() {
    let run = after(Per::Job, &server(&["a"]));
    let rates = |figures: Figures| {
        ["memory_read_bytes_per_second", "pcie_write_bytes_per_second"]
            .map(|name| figures.metrics.get(name).map(|value| value.number().unwrap()))
    };
    // 64 bytes for each CAS command, and 4 for each IIO request.
    assert_eq!(rates(run.summary().node()), [Some(12.8e9), Some(100e6)]);
    let places: Vec<_> = run.summary().places().map(|(place, f)| (place, rates(f))).collect();
    let expected = [
        (Place::Socket(0), [Some(9.6e9), Some(0.0)]),
        (Place::Socket(1), [Some(3.2e9), Some(100e6)]),
        (Place::PcieStack { socket: 0, stack: 1 }, [None, Some(0.0)]),
        (Place::PcieStack { socket: 1, stack: 2 }, [None, Some(100e6)]),
    ];
    assert_eq!(places, expected);
}

#[test]
fn notes_neither_repeat_nor_pile_up() {
    let same = (0..100).map(|_| Note::new(NoteCode::NoPmu, "again"));
    let notes = same.chain((0..100).map(|n| Note::new(NoteCode::Overflow, n.to_string())));
    let run = after(Per::Job, &notes.map(Record::Note).collect::<Vec<_>>());
    assert_eq!(run.notes().len(), 1 + 16);
}

pub fn levels(pmu: &str, series: &[(&str, SeriesKind)]) -> Arc<Group> {
    let names: Vec<_> = series.iter().map(|(name, _)| *name).collect();
    let mut group = Arc::unwrap_or_clone(group(pmu, 0, &names));
    group.series.iter_mut().zip(series).for_each(|(series, (_, kind))| series.kind = *kind);
    Arc::new(group)
}

fn values(figures: &Figures) -> Vec<f64> {
    figures.gauges.iter().filter_map(|gauge| gauge.level).collect()
}

#[test]
fn a_gauge_has_its_mean_and_a_peak_its_highest_and_neither_is_summed_over_sockets() {
    let group = levels("sensor", &[("mean", SeriesKind::Gauge), ("highest", SeriesKind::Peak)]);
    let mut records = vec![Record::Header(header(&[&group]).into()), job(JOB, "job")];
    // So many samples that the job's own records must join several in each step.
    for level in [10, 30].repeat(300) {
        let read = vec![reading(&group, 1, 1, &[level, level])];
        let (jobs, node) = (vec![(JOB, read.clone())], vec![(Place::Socket(0), read)]);
        records.push(Record::Sample(Sample { jobs, node, ..sample(Vec::new()) }));
    }
    let mut run = after(Per::Job, &[]).with_timelines();
    for record in &records {
        run.push(record);
    }
    for run in [&run, &after(Per::Job, &run.job_records(JOB))] {
        let summary = run.summary();
        assert_eq!(values(&summary.jobs().next().unwrap().1), [20.0, 30.0]);
        assert_eq!(values(&summary.places().next().unwrap().1), [20.0, 30.0]);
        assert!(summary.node().gauges.is_empty());
    }
}
