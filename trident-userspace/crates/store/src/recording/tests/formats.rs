//! Which files open: every version of the format, and nothing else.

use trident_core::model::mpi::{Call, Peer};

use super::*;

#[test]
fn an_older_version_is_migrated_in_a_copy_and_a_newer_one_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a");
    ten_seconds(&path);
    let before = std::fs::read(&path).unwrap();
    let later = [schema::MIGRATIONS, &["UPDATE stored_jobs SET name = upper(name)"]].concat();
    assert_eq!(Recording::open_with(&path, &later).unwrap().runs()[0].jobs[0].name, "JOB1");
    assert_eq!(std::fs::read(&path).unwrap(), before);

    Connection::open(&path)
        .unwrap()
        .execute_batch("PRAGMA user_version = 99; UPDATE recording SET program = 'trident-bpf 9.9'")
        .unwrap();
    let error = format!("{:#}", Recording::open(&path).err().unwrap());
    assert!(error.contains("version 99") && error.contains("trident-bpf 9.9"), "{error}");
    assert!(Import::begin(&path, Existing::Append, Readers::All).is_err());
}

#[test]
fn what_is_no_whole_recording_is_refused_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    ten_seconds(&path("whole"));
    let whole = std::fs::read(path("whole")).unwrap();
    std::fs::write(path("cut"), &whole[..whole.len() / 2]).unwrap();
    std::fs::write(path("empty"), "").unwrap();
    std::fs::write(path("text"), "1,234 cycles\n".repeat(100)).unwrap();
    Connection::open(path("other")).unwrap().execute_batch("CREATE TABLE t (a)").unwrap();
    let cases = [
        ("cut", "cut short"),
        ("empty", "is empty"),
        ("text", "import"),
        ("other", "not a recording"),
        ("none", "No such file"),
        ("", "not a plain file"),
    ];
    for (name, cause) in cases {
        let error = format!("{:#}", Recording::open(&path(name)).err().unwrap());
        assert!(error.contains(cause), "{error}");
    }
}

/// The sample was made by `trident-bpf -I 5ms -o v1.trident -- workload tree 20`, and these
/// figures are those of that run's own live summary.
#[test]
fn a_recording_of_version_1_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a");
    std::fs::write(&path, include_bytes!("v1.trident")).unwrap();
    for detail in [Detail::Intervals, Detail::Totals] {
        let records = read(&path, Selection { detail, ..Selection::default() });
        let sums = sums(samples(&records));
        let total = |event: &str| sums[&("job1".to_owned(), event.to_owned())][2];
        assert_eq!((total("page-faults"), total(sched::CPU_TIME)), (1_296, 15_014_329));
        let tasks: Vec<_> = samples(&records).flat_map(|sample| &sample.tasks).collect();
        let cpu_ns: i64 = tasks.iter().filter_map(|task| cells::cpu_ns(&task.readings)).sum();
        assert_eq!((tasks.len(), cpu_ns), (21, 15_014_329));
    }
}

/// The sample was made by `trident-bpf --jobs -I 200ms -o v2.trident` around a job of two steps,
/// and the tasks of `other` were deleted. The CPU times are those of the cgroups' `cpu.stat`.
#[test]
fn a_recording_of_version_2_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a");
    std::fs::write(&path, include_bytes!("v2.trident")).unwrap();
    let recording = Recording::open(&path).unwrap();
    let Run { jobs, parts, .. } = &recording.runs()[0];
    let batch = jobs[1].batch.as_ref().unwrap();
    assert_eq!((batch.id.as_deref(), batch.account.as_deref()), (Some("9142"), Some("physics")));
    assert!(jobs[1].start.is_some() && jobs[1].start < jobs[1].end);
    for detail in [Detail::Intervals, Detail::Totals] {
        let records = read(&path, Selection { detail, ..Selection::default() });
        let microseconds = |job: &Job| {
            let rows = samples(&records).flat_map(|sample| sample.jobs.iter().chain(&sample.parts));
            let own = rows.filter(|(id, _)| *id == job.id);
            own.filter_map(|(_, readings)| cells::cpu_ns(readings)).sum::<i64>() / 1000
        };
        assert_eq!([&jobs[1], &parts[0], &parts[1]].map(microseconds), [27_810, 13_689, 14_120]);
    }
}

/// The sample was made by `trident-bpf --stacks -I 500ms -o v3.trident` on `tests/programs/split.c`.
/// The sums are those that Python's SQLite gave then.
#[test]
fn a_recording_of_version_3_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a");
    std::fs::write(&path, include_bytes!("v3.trident")).unwrap();
    let recording = Recording::open(&path).unwrap();
    let run = &recording.runs()[0];
    let profile = recording.call_paths(run, run.jobs[0].id).unwrap().unwrap().profile;
    let below = |label: &str| -> u64 {
        let weights = profile.weights.iter();
        let own = weights
            .filter(|((path, _), _)| profile.upwards(*path).any(|frame| frame.label() == label));
        own.map(|(_, weight)| weight.samples).sum()
    };
    assert_eq!(["heavy", "light", "loop at split.c:7"].map(below), [90, 37, 127]);
    assert_eq!(profile.weights.values().map(|weight| weight.samples).sum::<u64>(), 128);
}

/// The sample was written from records made up for it. `Site::add_ring` in `tests/tests/query` says
/// what its four ranks did.
#[test]
fn a_recording_of_version_4_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a");
    std::fs::write(&path, include_bytes!("v4.trident")).unwrap();
    let recording = Recording::open(&path).unwrap();
    let (mut totals, mut traced) = (Vec::new(), Vec::new());
    for run in recording.runs() {
        let job = run.jobs[0].id;
        for (process, rank) in recording.mpi_totals(run, job).unwrap().unwrap().ranks {
            assert!(!rank.is_estimated());
            let sent = rank.operations["MPI_Send"].peers[&Peer::World((process.rank + 1) % 4)];
            totals.push((process.rank, sent.bytes, rank.memberships.len()));
        }
        let mut keep = |call: &Call| {
            assert_eq!(call.ns, Some(1_000_000));
            traced.push((call.start, call.bytes.unwrap_or(0)));
            Ok(())
        };
        recording.mpi_trace(run, job, Selection::default(), &mut keep).unwrap();
    }
    assert_eq!(totals, [0, 1, 2, 3].map(|rank| (rank, 3000, 1)));
    assert_eq!((traced.len(), traced.iter().map(|(_, bytes)| bytes).sum()), (60, 12_096_u64));
    assert_eq!(traced[59].0.to_string(), "2026-03-02T00:00:00.625Z");
}
