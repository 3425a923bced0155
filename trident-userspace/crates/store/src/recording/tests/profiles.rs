//! Call paths in a recording.

use trident_core::model::NoteCode;
use trident_core::model::profile::{Frame, FrameKind, Thread, Weight};

use super::*;

type Hit = (Vec<usize>, u32, u64);

fn frame(number: usize) -> Frame {
    Frame {
        kind: FrameKind::ALL[number % 6],
        name: format!("f{}", number / 3).into(),
        file: ["", "/src/é/a.c", "b.c", "/a/a"][number % 4].into(),
        line: [0, 7, 9, 11, 0][number % 5],
        module: "app".into(),
    }
}

/// Each hit is one sample: its frames from the root, its thread and its events.
fn profile(job: u64, hits: &[Hit]) -> Profile {
    let mut profile = Profile { job: JobId(job), event: "cycles".into(), ..Profile::default() };
    for (frames, tid, events) in hits {
        let path = frames.iter().fold(None, |path, n| Some(profile.path(path, &frame(*n))));
        let (host, rank) = ("node1".into(), tid.checked_sub(1));
        let thread = Thread { host, pid: 7, tid: *tid, comm: "app".into(), rank };
        let reading = full_reading(&group("cpu", *tid, 2), vec![1, events.cast_signed()]);
        let readings = vec![Reading { counted_ns: 5, ..reading }];
        let weight =
            Weight { samples: 1, events: *events, blocked_ns: 2, run_queue_ns: 3, readings };
        profile.charge(path.unwrap(), &thread, &weight);
    }
    profile
}

fn listed(profile: &Profile) -> BTreeMap<(Vec<&Frame>, &Thread), &Weight> {
    (profile.weights.iter())
        .map(|((path, thread), weight)| {
            ((profile.upwards(*path).collect(), &profile.threads[thread.0]), weight)
        })
        .collect()
}

fn stored(path: &Path, job: u64) -> anyhow::Result<Option<CallPaths>> {
    let recording = Recording::open(path)?;
    recording.call_paths(recording.runs().last().unwrap(), JobId(job))
}

fn record(path: &Path, profiles: impl IntoIterator<Item = Profile>) {
    let profiles = profiles.into_iter().map(|profile| Record::Profile(profile.into()));
    import(path, Existing::Append, opening(1).into_iter().chain(profiles));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, ..fixed_seed() })]

    #[test]
    fn profiles_add_up_whatever_their_cut_and_any_client_sees_the_same(
        hits in vec((vec(prop_oneof![3 => 0..2usize, 1 => 0..30usize], 1..6), 0..3u32, 1..99u64), 1..200),
        batch in 1..50usize,
    ) {
        let (_folder, path) = scratch();
        let (mut database, mut writer) = empty_recording(&path);
        write_after_a_failure(&mut writer, &mut database, &opening(3));
        for hits in hits.chunks(batch) {
            let batch = [profile(1, hits), profile(2, &hits[..1])].map(|profile| Record::Profile(profile.into()));
            write_after_a_failure(&mut writer, &mut database, &batch);
        }
        let (expected, found) = (profile(1, &hits), stored(&path, 1).unwrap().unwrap().profile);
        prop_assert_eq!(listed(&found), listed(&expected));
        prop_assert!(stored(&path, 3).unwrap().is_none());

        let client = Connection::open(&path).unwrap();
        let sql = "SELECT path, whole, tid, events FROM call_paths WHERE job = 'job1'";
        let mut seen: Vec<(String, bool, u32, u64)> =
            client.prepare(sql).unwrap().query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect();
        let mut rows: Vec<_> = listed(&expected).into_iter().map(|((frames, thread), weight)| {
            let labels: Vec<_> = frames.iter().rev().map(|frame| frame.label()).collect();
            (labels.join(";"), frames.last().unwrap().kind != FrameKind::Mark, thread.tid, weight.events)
        }).collect();
        seen.sort();
        rows.sort();
        prop_assert_eq!(seen, rows);
    }
}

#[test]
fn the_file_grows_with_distinct_paths_and_not_with_time() {
    // Each path has twenty frames of its own, below ten that all paths share.
    let hit = |n: usize| ((0..10).chain([n + 30]).chain(10..29).collect(), 1, 10_000_000);
    let hits: Vec<Hit> = (0..1500).map(hit).collect();
    let folder = tempfile::tempdir().unwrap();
    let bytes = [0, 1, 4].map(|times| {
        let path = folder.path().join(times.to_string());
        record(&path, vec![profile(1, &hits); times]);
        path.metadata().unwrap().len()
    });
    assert!((bytes[1] - bytes[0]) / 1500 < 450, "{bytes:?}");
    assert!((bytes[2] - bytes[1]) / 1500 < 30, "{bytes:?}");
    let found = stored(&folder.path().join("4"), 1).unwrap().unwrap().profile;
    assert_eq!(found.weights.values().map(|weight| weight.samples).sum::<u64>(), 6000);
}

#[test]
fn a_very_deep_path_is_appended_to_a_file_of_an_earlier_version() {
    let (_folder, path) = released_sample();
    let deep = profile(1, &[(vec![0; 20_000], 1, 1)]);
    record(&path, [deep.clone()]);
    assert!(listed(&stored(&path, 3).unwrap().unwrap().profile) == listed(&deep));
}

#[test]
fn damaged_call_paths_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    for damage in [
        "UPDATE stored_paths SET parent_id = 3 WHERE path_id = 1",
        "DELETE FROM stored_paths WHERE path_id = 2",
        "DELETE FROM stored_frames",
        "DELETE FROM stored_texts",
        "UPDATE stored_frames SET kind = kind + 6",
        "UPDATE stored_weights SET samples = -1",
        "UPDATE stored_weights SET counts = '[[1,2]]'",
    ] {
        let path = folder.path().join(damage);
        record(&path, [profile(1, &[(vec![0, 1, 2], 1, 1)])]);
        let client = Connection::open(&path).unwrap();
        client.execute_batch(damage).unwrap();
        let error = format!("{:#}", stored(&path, 1).err().unwrap());
        assert!(error.contains("it is damaged"), "{error}");
        // Queries on the damaged views must terminate too.
        client
            .execute_batch("SELECT max(path) FROM call_paths; SELECT count(*) FROM path_frames")
            .unwrap();
    }
}

#[test]
fn profiles_fill_the_queue_and_those_left_out_are_noted() {
    let large = Record::Profile(profile(1, &[(vec![0; 50_000], 1, 1)]).into());
    let mut queue = Queue::default();
    queue.push(opening(1));
    // Each takes 2 MB.
    let kept = (0..30).filter(|_| queue.push(vec![large.clone()])).count();
    assert!((12..20).contains(&kept), "{kept}");
    queue.end_gap();
    let records = queue.take();
    assert!(
        records.iter().flat_map(Record::notes).any(|note| note.code == NoteCode::CallPathsInGap)
    );
}
