//! Which files open: every released version of the format, and nothing else.

use std::os::unix::fs::MetadataExt;

use trident_core::model::mpi::{Call, Peer};

use super::*;

#[test]
fn an_older_version_is_migrated_in_a_private_copy_and_in_place_only_by_appending() {
    let (_folder, path) = released_sample();
    let version = |database: &Connection| schema::version(database).unwrap();
    let (database, copy) = read::open::current(&path).unwrap();
    assert_eq!(version(&database), 5);
    assert_eq!(copy.unwrap().path().metadata().unwrap().mode() & 0o777, 0o700);
    assert_eq!(std::fs::read(&path).unwrap(), include_bytes!("v4.trident"));
    ten_seconds(&path);
    assert_eq!(version(&Connection::open(&path).unwrap()), 5);
}

#[test]
fn an_unreleased_or_newer_version_is_refused_and_left_unchanged() {
    let (unreleased, newer) = ("which was never released", "written by trident-bpf 9.9");
    for (version, cause) in [(1, unreleased), (3, unreleased), (6, newer)] {
        let (_folder, path) = released_sample();
        let change = format!(
            "PRAGMA user_version = {version}; UPDATE recording SET program = 'trident-bpf 9.9'"
        );
        Connection::open(&path).unwrap().execute_batch(&change).unwrap();
        let before = std::fs::read(&path).unwrap();
        let appending = Import::begin(&path, Existing::Append, Readers::All).err();
        for error in [Recording::open(&path).err(), appending] {
            let error = format!("{:#}", error.unwrap());
            assert!(error.contains(&format!("version {version}, {cause}")), "{error}");
        }
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }
}

#[test]
fn a_new_file_has_the_tables_indexes_and_views_of_the_migrated_sample() {
    let ((_old_folder, old), (_new_folder, new)) = (released_sample(), scratch());
    let [old, new] = [old, new].map(|path| {
        import(&path, Existing::Append, []);
        let sql = "SELECT group_concat(concat_ws(' ', s.name, c.name, c.type, c.\"notnull\", c.pk),
                                       char(10) ORDER BY s.name, c.cid)
                   FROM sqlite_schema s LEFT JOIN pragma_table_info(s.name) c
                   WHERE s.name NOT GLOB 'counts_*' AND (s.type != 'view' OR s.name NOT GLOB '*count*')";
        select_one::<String>(&path, sql)
    });
    assert_eq!(old, new);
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

/// The sample was written from made-up records. `Site::add_ring` in `tests/tests/query` says what
/// its four ranks did.
#[test]
fn a_recording_of_version_4_opens_whole() {
    let (_folder, path) = released_sample();
    // Each host's job used two CPUs for three seconds.
    for detail in [Detail::Intervals, Detail::Totals] {
        let records = read(&path, Selection { detail, ..Selection::default() });
        let sums = sums(samples(&records)).into_iter();
        let sums: Vec<_> =
            sums.map(|((job, event), sum)| format!("{job} {event} {}", sum[2])).collect();
        assert_eq!(sums, ["job1 cpu-time 6000000000", "job2 cpu-time 6000000000"]);
    }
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

/// The sample is of `--jobs -I 200ms` around a job of two steps. The expected CPU times are those
/// of the cgroups' `cpu.stat`.
#[test]
fn the_jobs_parts_and_tasks_of_version_4_open_whole() {
    let (_folder, path) = scratch();
    std::fs::write(&path, include_bytes!("v4-jobs.trident")).unwrap();
    let recording = Recording::open(&path).unwrap();
    let Run { jobs, parts, .. } = &recording.runs()[0];
    let batch = jobs[1].batch.as_ref().unwrap();
    assert_eq!((batch.scheduler, batch.id.as_deref()), (Scheduler::Slurm, Some("9142")));
    for detail in [Detail::Intervals, Detail::Totals] {
        let records = read(&path, Selection { detail, ..Selection::default() });
        let microseconds = |job: &Job| {
            let rows = samples(&records).flat_map(|sample| sample.jobs.iter().chain(&sample.parts));
            let rows = rows.filter(|(id, _)| *id == job.id);
            rows.filter_map(|(_, readings)| cpu_ns(readings)).sum::<i64>() / 1000
        };
        assert_eq!([&jobs[1], &parts[0], &parts[1]].map(microseconds), [27_810, 13_689, 14_120]);
        let tasks = samples(&records).flat_map(|sample| &sample.tasks);
        assert_eq!(tasks.filter_map(|task| cpu_ns(&task.readings)).sum::<i64>() / 1000, 27_810);
    }
}

/// The sample is of `--stacks -I 500ms` on `tests/programs/split.c`. The expected sums come from
/// Python's SQLite.
#[test]
fn the_call_paths_of_version_4_open_whole() {
    let (_folder, path) = scratch();
    std::fs::write(&path, include_bytes!("v4-paths.trident")).unwrap();
    let recording = Recording::open(&path).unwrap();
    let run = &recording.runs()[0];
    let profile = recording.call_paths(run, run.jobs[0].id).unwrap().unwrap().profile;
    let below = |label: &str| -> u64 {
        let is_below = |path| profile.upwards(path).any(|frame| frame.label() == label);
        profile
            .weights
            .iter()
            .filter(|((path, _), _)| is_below(*path))
            .map(|(_, weight)| weight.samples)
            .sum()
    };
    assert_eq!(["heavy", "light", "loop at split.c:7"].map(below), [90, 37, 127]);
}
