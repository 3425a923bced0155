use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rusqlite::Connection;
use rusqlite::types::FromSql;
use tempfile::TempDir;
use trident_core::model::{NoteCode, *};
use trident_files::outfile::Readers;

use super::queue::Queue;
use super::write::Writer;
use super::*;

mod formats;
mod jobs;
mod mpi;
mod profiles;
mod size;
mod tasks;

/// Five seconds before a period ends.
const START_MS: i64 = 1_800_000_000_000 - 5000;

fn fixed_seed() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(3);
    ProptestConfig { rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

fn at(ms: i64) -> Timestamp {
    Timestamp::from_millisecond(START_MS + ms).unwrap()
}

fn group(pmu: &str, number: u32, width: usize) -> Arc<Group> {
    let series =
        (0..width).map(|index| Series::counter(format!("{pmu}{number}.{index}"))).collect();
    Arc::new(Group { pmu: pmu.to_owned(), number, series })
}

fn named_job(id: u64) -> Job {
    Job { id: JobId(id), name: format!("job{id}"), ..Job::default() }
}

fn opening(jobs: u64) -> Vec<Record> {
    let header = Header {
        host: Host { name: "node1".to_owned(), ..Host::default() },
        source: "test".to_owned(),
        start: at(0),
        interval: Duration::from_secs(1),
        job_groups: vec![group("cpu", 0, 2)],
        node_groups: Vec::new(),
        absent: BTreeMap::from([("cycles".to_owned(), "no PMU".to_owned())]),
        notes: vec![Note::new(NoteCode::NoPmu, "none")],
    };
    let job = |id| Record::Job(named_job(id));
    [Record::Header(header.into())].into_iter().chain((1..=jobs).map(job)).collect()
}

fn full_reading(group: &Arc<Group>, values: Vec<i64>) -> Reading {
    Reading { group: group.clone(), span_ns: 1_000_000_000, counted_ns: 1_000_000_000, values }
}

/// A sample that ends `second` seconds after the start, in which job 1 counted 1 and `second`.
fn second(second: i64) -> Sample {
    let jobs = vec![(JobId(1), vec![full_reading(&group("cpu", 0, 2), vec![1, second])])];
    Sample { end: at(second * 1000), length: Duration::from_secs(1), jobs, ..Sample::default() }
}

fn task(id: u64) -> Task {
    let comm = format!("task{id}");
    Task {
        id: TaskId(id),
        job: JobId(1),
        kind: TaskKind::Thread,
        pid: 7,
        tid: 7,
        process_start: 9,
        process_comm: comm.clone(),
        comm,
    }
}

fn ran(task: u64, readings: Vec<Reading>, exited: bool) -> TaskSample {
    TaskSample { task: TaskId(task), readings, estimated: false, exited }
}

/// A path in a new folder, which lasts until the first value is dropped.
fn scratch() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a");
    (folder, path)
}

/// A copy of the recording of format version 4. It has two runs, each with one job.
fn released_sample() -> (TempDir, PathBuf) {
    let (folder, path) = scratch();
    std::fs::write(&path, include_bytes!("v4.trident")).unwrap();
    (folder, path)
}

fn empty_recording(path: &Path) -> (Connection, Writer) {
    import(path, Existing::Refuse, []);
    let database = schema::connect(path, Duration::ZERO).unwrap();
    database.pragma_update(None, "synchronous", 0).unwrap();
    (database, Writer::default())
}

/// Writes `batch` twice: in a transaction that fails and must leave no trace, and then for good.
fn write_after_a_failure(writer: &mut Writer, database: &mut Connection, batch: &[Record]) {
    let write = |writer: &mut Writer, database: &Connection| writer.write(database, batch);
    let fail =
        |writer: &mut _, database: &_| write(writer, database).and(Err(anyhow::anyhow!("full")));
    assert_eq!(writer.transaction(database, fail).unwrap_err().to_string(), "full");
    writer.transaction(database, write).unwrap();
}

fn import(path: &Path, existing: Existing, records: impl IntoIterator<Item = Record>) {
    let mut import = Import::begin(path, existing, Readers::All).unwrap();
    records.into_iter().for_each(|record| import.push(record).unwrap());
    import.commit().unwrap();
}

fn ten_seconds_of_records() -> impl Iterator<Item = Record> {
    opening(1).into_iter().chain((1..=10).map(second).map(Record::Sample))
}

fn ten_seconds(path: &Path) {
    import(path, Existing::Append, ten_seconds_of_records());
}

fn read(path: &Path, selection: Selection) -> Vec<Record> {
    let (recording, mut records) = (Recording::open(path).unwrap(), Vec::new());
    let mut keep = |record| {
        records.push(record);
        Ok(())
    };
    for run in recording.runs() {
        recording.read(run, selection, &mut keep).unwrap();
        recording.read_tasks(run, selection, &mut keep).unwrap();
    }
    records
}

/// The one value that `sql` selects, as any SQLite client sees it.
fn select_one<T: FromSql>(path: &Path, sql: &str) -> T {
    Connection::open(path).unwrap().query_row(sql, [], |row| row.get(0)).unwrap()
}

fn samples(records: &[Record]) -> impl Iterator<Item = &Sample> {
    records
        .iter()
        .filter_map(|record| if let Record::Sample(sample) = record { Some(sample) } else { None })
}

/// Every value with its time, owner, event, span and counted time, in a fixed order.
fn flatten<'a>(
    samples: impl Iterator<Item = &'a Sample>,
) -> Vec<(i64, String, String, u64, u64, i64)> {
    let mut flatten = Vec::new();
    for sample in samples {
        let jobs = sample.jobs.iter().map(|(job, readings)| (format!("job{}", job.0), readings));
        for (owner, readings) in
            jobs.chain(sample.node.iter().map(|(place, readings)| (place.to_string(), readings)))
        {
            for Reading { group, span_ns, counted_ns, values } in readings {
                let time = sample.end.as_millisecond();
                for (series, value) in group.series.iter().zip(values) {
                    let (owner, event) = (owner.clone(), series.to_string());
                    flatten.push((time, owner, event, *span_ns, *counted_ns, *value));
                }
            }
        }
    }
    flatten.sort();
    flatten
}

fn sums<'a>(samples: impl Iterator<Item = &'a Sample>) -> BTreeMap<(String, String), [i128; 3]> {
    let mut sums: BTreeMap<_, [i128; 3]> = BTreeMap::new();
    for (_, owner, event, span, counted, value) in flatten(samples) {
        let sum = sums.entry((owner, event)).or_default();
        *sum =
            [sum[0] + i128::from(span), sum[1] + i128::from(counted), sum[2] + i128::from(value)];
    }
    sums
}

fn any_readings() -> impl Strategy<Value = Vec<Reading>> {
    let value = prop_oneof![4 => -300..300i64, 4 => (0..999i64).prop_map(|n| n * 10_000_000), 1 => any::<i64>()];
    let reading = (prop_oneof![Just(1000u64), 0..5000u64], 0..=2u64, vec(value, 3));
    vec(proptest::option::weighted(0.8, reading), 3).prop_map(|readings| {
        let make = |(number, (span_ns, halves, values))| Reading {
            group: group("cpu", number, 3),
            span_ns,
            counted_ns: span_ns * halves / 2,
            values,
        };
        (0..).zip(readings).filter_map(|(number, reading)| Some(make((number, reading?)))).collect()
    })
}

fn any_samples() -> impl Strategy<Value = Vec<Sample>> {
    // Time mostly moves forwards, but the clock is sometimes stepped.
    let step = prop_oneof![9 => 0..2000i64, 1 => -700_000..700_000i64];
    vec((step, any_readings(), any_readings(), any_readings()), 0..60).prop_map(|parts| {
        let mut ms = 0;
        let make = |(step, one, two, node)| {
            ms += step;
            let (jobs, node) =
                (vec![(JobId(1), one), (JobId(2), two)], vec![(Place::Socket(1), node)]);
            let length = Duration::from_micros(1500);
            Sample { end: at(ms), length, jobs, node, ..Sample::default() }
        };
        parts.into_iter().map(make).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..fixed_seed() })]

    #[test]
    fn storing_and_reading_loses_nothing(stored in any_samples(), batch in 1..70usize, finished: bool) {
        let (_folder, path) = scratch();
        let (mut database, mut writer) = empty_recording(&path);
        let records: Vec<_> = opening(2).into_iter().chain(stored.iter().cloned().map(Record::Sample)).collect();
        for batch in records.chunks(batch) {
            write_after_a_failure(&mut writer, &mut database, batch);
        }
        if finished {
            writer.finish(&database).unwrap();
        }

        let intervals = read(&path, Selection::default());
        prop_assert_eq!(&intervals[..3], &records[..3]);
        prop_assert_eq!(flatten(samples(&intervals)), flatten(stored.iter()));
        let totals = read(&path, Selection { detail: Detail::Totals, ..Selection::default() });
        prop_assert_eq!(sums(samples(&totals)), sums(stored.iter()));
        let length = Duration::from_micros(1500 * stored.len() as u64);
        prop_assert_eq!(samples(&totals).map(|sample| sample.length).sum::<Duration>(), length);

        let client = Connection::open(&path).unwrap();
        let sql = "SELECT time, job, event, coverage, value FROM job_counters
                   UNION ALL SELECT time, place, event, coverage, value FROM node_counters";
        let row = |row: &rusqlite::Row| {
            let (time, owner, event, coverage, value): (f64, String, String, f64, i64) = row.try_into()?;
            Ok(format!("{time:.3} {owner} {event} {coverage:.6} {value}"))
        };
        let mut seen: Vec<_> = client.prepare(sql).unwrap().query_map([], row).unwrap().map(Result::unwrap).collect();
        let line = |(ms, owner, event, span, counted, value): (i64, String, String, u64, u64, i64)| {
            let coverage = if span == 0 { 1.0 } else { 1.0 - (span - counted) as f64 / span as f64 };
            format!("{:.3} {owner} {event} {coverage:.6} {value}", ms as f64 / 1000.0)
        };
        let mut expected: Vec<_> = flatten(stored.iter()).into_iter().map(line).collect();
        seen.sort();
        expected.sort();
        prop_assert_eq!(seen, expected);
    }
}

#[test]
fn a_window_takes_the_intervals_that_end_in_it_whatever_the_detail() {
    let (_folder, path) = scratch();
    ten_seconds(&path);
    for detail in [Detail::Intervals, Detail::Totals] {
        let (since, until) = (Some(at(2000)), Some(at(10_000)));
        let records = read(&path, Selection { since, until, detail, jobs: None });
        let sums: Vec<_> = sums(samples(&records)).into_values().map(|sum| sum[2]).collect();
        assert_eq!(sums, [8, (3..=10).sum()]);
    }
}

#[test]
fn an_appended_run_can_have_the_same_times() {
    let (_folder, path) = scratch();
    (0..3).for_each(|_| ten_seconds(&path));
    assert_eq!(samples(&read(&path, Selection::default())).count(), 30);
}

#[test]
fn a_node_with_more_values_than_sqlite_has_columns_is_stored_whole() {
    let folder = tempfile::tempdir().unwrap();
    let (path, disk) = (folder.path().join("a"), group("disk", 0, 8));
    let device = |n: i64| {
        let place = Place::Device { kind: "disk".to_owned(), name: n.to_string() };
        (place, vec![full_reading(&disk, vec![n; 8])])
    };
    let sample = Sample { node: (0..500).map(device).collect(), ..second(1) };
    import(&path, Existing::Refuse, opening(1).into_iter().chain([Record::Sample(sample.clone())]));
    let records = read(&path, Selection::default());
    assert_eq!(flatten(samples(&records)), flatten([&sample].into_iter()));
    assert_eq!(samples(&records).next().unwrap().length, sample.length);
}

#[test]
fn past_the_limit_brief_tasks_share_a_row_and_still_add_up() {
    let (_folder, path) = scratch();
    let series = vec![Series::counter(sched::CPU_TIME)];
    let sched = Arc::new(Group { pmu: sched::PMU.to_owned(), number: 0, series });
    let life = |id: u64| {
        let readings =
            vec![full_reading(&sched, vec![if id == 100_400 { 5_000_000_000 } else { 1000 }])];
        let tasks = vec![ran(id, readings, true)];
        [Record::Task(task(id)), Record::Sample(Sample { end: at(0), tasks, ..Sample::default() })]
    };
    import(&path, Existing::Refuse, opening(1).into_iter().chain((1..=100_500).flat_map(life)));
    let sql = "SELECT count(*), sum(cpu_ns), sum(bucket) FROM stored_tasks";
    let found: (i64, i64, i64) =
        Connection::open(&path).unwrap().query_row(sql, [], |row| row.try_into()).unwrap();
    assert_eq!(found, (100_002, 100_499_000 + 5_000_000_000, 1));
}

#[test]
fn a_full_queue_leaves_a_gap_and_later_samples_know_their_tasks() {
    let ran = |id, exited| ran(id, Vec::new(), exited);
    let with = |n, new: &[u64], tasks| {
        let announced = new.iter().map(|id| Record::Task(task(*id)));
        announced.chain([Record::Sample(Sample { tasks, ..second(n) })]).collect()
    };
    let (mut queue, most) = (Queue::default(), i64::try_from(queue::MAX_SAMPLES).unwrap());
    queue.push(opening(1));
    assert!(queue.push(with(1, &[1], vec![ran(1, false)])));
    assert!((2..=most).all(|n| queue.push(with(n, &[], Vec::new()))));
    assert!(!queue.push(with(most + 1, &[2, 3], vec![ran(1, true), ran(2, false), ran(3, false)])));
    assert!(!queue.push(with(most + 2, &[], vec![ran(3, true)])));
    let mut records = queue.take();
    queue.written();
    assert!(queue.push(with(most + 3, &[], vec![ran(2, true)])));
    records.extend(queue.take());

    let (_folder, path) = scratch();
    import(&path, Existing::Refuse, records);
    let records = read(&path, Selection::default());
    let (start, end) = (at(most * 1000), at((most + 2) * 1000));
    assert!(records.contains(&Record::Gap(Gap { start, end, reason: queue::GAP_REASON.into() })));
    assert_eq!(sums(samples(&records)).into_values().next().unwrap()[2], i128::from(most) + 1);
    let exits: Vec<_> =
        samples(&records).flat_map(|sample| &sample.tasks).map(|task| task.exited).collect();
    assert_eq!(exits, [true, true]);
}

#[test]
fn an_import_that_is_not_committed_changes_nothing() {
    let (folder, path) = scratch();
    ten_seconds(&path);
    let before = std::fs::read(&path).unwrap();
    for existing in [Existing::Append, Existing::Replace] {
        let mut import = Import::begin(&path, existing, Readers::All).unwrap();
        ten_seconds_of_records().for_each(|record| import.push(record).unwrap());
    }
    assert!(Import::begin(&path, Existing::Refuse, Readers::All).is_err());
    assert_eq!(std::fs::read(&path).unwrap(), before);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn an_image_holds_nothing_of_those_before_it() {
    let run = |name: &str, width: usize, seconds: i64| {
        let mut records = opening(0);
        records.push(Record::Job(Job { id: JobId(1), name: name.repeat(50), ..Job::default() }));
        let (counts, values) = (group("cpu", 0, width), |at| vec![at; width]);
        let jobs = |at| vec![(JobId(1), vec![full_reading(&counts, values(at))])];
        let all = (1..=seconds).map(|at| Record::Sample(Sample { jobs: jobs(at), ..second(at) }));
        records.into_iter().chain(all).collect::<Vec<_>>()
    };
    let (folder, mut images) = (tempfile::tempdir().unwrap(), Images::default());
    for width in (1..12).chain([1, 11]) {
        if width == 2 {
            assert!(images.of(&[Record::Sample(second(1))]).is_err());
        }
        images.of(&run("secret", width, 300)).unwrap();
        let (records, path) = (run("mine", width, 3), folder.path().join(width.to_string()));
        let image = images.of(&records).unwrap();
        assert!(!image.windows(6).any(|bytes| bytes == b"secret"));
        std::fs::write(&path, image).unwrap();
        assert_eq!(
            flatten(samples(&read(&path, Selection::default()))),
            flatten(samples(&records))
        );
        assert_eq!(select_one::<String>(&path, "PRAGMA integrity_check"), "ok");
    }
}
