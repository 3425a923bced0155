//! MPI calls in a recording.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use proptest::collection::btree_map;
use proptest::option;
use proptest::sample::select;
use trident_core::model::NoteCode;
use trident_core::model::mpi::*;

use super::*;

fn process(rank: u32) -> Process {
    Process { rank, host: "node1".into(), pid: 100 + rank }
}

fn call(rank: u32, start_ns: i64) -> Call {
    Call {
        process: process(rank),
        tid: 100 + rank,
        operation: "MPI_Send".into(),
        start: at(0) + SignedDuration::from_nanos(start_ns),
        ns: Some(900),
        peer: Some(Peer::World(1)),
        bytes: Some(8),
        application_instructions: None,
    }
}

/// Rank 0 of the job sent `calls` messages of 8 bytes to rank 1, of which `traced` were traced.
fn sends(job: u64, calls: u64, traced: usize) -> MpiCalls {
    let traffic = Traffic { messages: calls, bytes: 8 * calls };
    let send = Operation {
        kind: Kind::Send,
        calls,
        sizes: [(Size::Bits(4), traffic)].into(),
        peers: [(Peer::World(1), traffic)].into(),
        ..Operation::default()
    };
    let rank = Rank { operations: [("MPI_Send".into(), send)].into(), ..Rank::default() };
    let (ranks, trace) = ([(process(0), rank)].into(), vec![call(0, 0); traced]);
    MpiCalls { job: JobId(job), ranks, trace, ..MpiCalls::default() }
}

fn record(calls: MpiCalls) -> Record {
    Record::MpiCalls(calls.into())
}

fn store(path: &Path, all: impl IntoIterator<Item = MpiCalls>) {
    import(path, Existing::Append, opening(1).into_iter().chain(all.into_iter().map(record)));
}

/// A job's MPI totals and trace in the last run.
fn stored(path: &Path, job: u64, selection: Selection) -> anyhow::Result<Option<MpiCalls>> {
    let recording = Recording::open(path)?;
    let run = recording.runs().last().unwrap();
    let Some(mut calls) = recording.mpi_totals(run, JobId(job))? else { return Ok(None) };
    recording.mpi_trace(run, JobId(job), selection, &mut |call| {
        calls.trace.push(call.clone());
        Ok(())
    })?;
    Ok(Some(calls))
}

fn all_of(path: &Path, job: u64) -> Option<MpiCalls> {
    stored(path, job, Selection::default()).unwrap()
}

#[test]
fn a_sum_that_does_not_fit_stays_at_the_largest_that_does() {
    let (_folder, path) = scratch();
    store(&path, vec![sends(1, 1 << 60, 0); 9]);
    let send = &all_of(&path, 1).unwrap().ranks[&process(0)].operations["MPI_Send"];
    let most = i64::MAX.cast_unsigned();
    assert_eq!(send.calls, most);
    assert_eq!(send.sizes[&Size::Bits(4)], Traffic { messages: most, bytes: most });
}

#[test]
fn totals_do_not_grow_with_time() {
    let folder = tempfile::tempdir().unwrap();
    let bytes = [1, 1000].map(|times| {
        let path = folder.path().join(times.to_string());
        store(&path, vec![sends(1, 50_000, 0); times]);
        assert_eq!(all_of(&path, 1), Some(sends(1, 50_000 * times as u64, 0)));
        path.metadata().unwrap().len()
    });
    assert_eq!(bytes[0], bytes[1]);
}

/// A halo exchange of eight ranks at 5,000 calls a second each. Times vary by a half, and
/// instructions, where they are counted, by a tenth.
#[test]
fn a_traced_call_takes_under_8_bytes() {
    const RANKS: u32 = 8;
    const CALLS: u32 = 3 * 5000 * RANKS;
    let mut seed = 1_u64;
    let mut below = |most: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) % most
    };
    for counted in [false, true] {
        let mut now = [0; RANKS as usize];
        let next = |n: u32| {
            let (rank, step) = (n % RANKS, n / RANKS % 6);
            let neighbour = Some(Peer::World((rank + [1, RANKS - 1][step as usize % 2]) % RANKS));
            let (name, peer, bytes, pause, ns) = match step {
                0 | 1 => ("MPI_Irecv", neighbour, Some(65_536), 200_000, 3000),
                2 | 3 => ("MPI_Isend", neighbour, Some(65_536), 200_000, 5000),
                4 => ("MPI_Waitall", None, None, 2000, 150_000),
                _ => ("MPI_Allreduce", None, Some(8), 200_000, 30_000),
            };
            let (start, ns) = (now[rank as usize] + pause / 2 + below(pause), ns / 2 + below(ns));
            now[rank as usize] = start + ns;
            let application_instructions = counted.then(|| pause * 5 + below(pause));
            let (operation, ns) = (name.into(), Some(ns));
            let base = call(rank, start.cast_signed());
            Call { operation, ns, peer, bytes, application_instructions, ..base }
        };
        let mut trace: Vec<_> = (0..CALLS).map(next).collect();
        let ranks = || (0..RANKS).map(|n| (process(n), Rank::default())).collect();
        let one =
            |calls: &[Call]| MpiCalls { ranks: ranks(), trace: calls.into(), ..sends(1, 0, 0) };
        let folder = tempfile::tempdir().unwrap();
        let [without, with] = ["a", "b"].map(|name| folder.path().join(name));
        store(&without, [one(&[])]);
        store(&with, trace.chunks(trace.len() / 3).map(one));
        let [empty, full] = [&without, &with].map(|path| path.metadata().unwrap().len());
        let bytes = (full - empty) as f64 / f64::from(CALLS);
        println!("instructions counted: {counted}; {bytes:.2} bytes a call");
        assert!(bytes < 8.0, "{bytes}");

        let mut found = all_of(&with, 1).unwrap().trace;
        for calls in [&mut found, &mut trace] {
            calls.sort_by_key(|call| call.tid);
        }
        assert!(found == trace);
    }
}

#[test]
fn a_window_takes_the_calls_that_begin_in_it_and_totals_need_no_trace() {
    let (_folder, path) = scratch();
    let starts = [0, 1_000_000, 1_000_001, 2_000_000, 2_000_001, 9_000_000];
    store(&path, starts.map(|ns| MpiCalls { trace: vec![call(0, ns)], ..sends(1, 1, 0) }));
    let damage = "UPDATE stored_traces SET calls = x'00' WHERE trace_id IN (1, 6)";
    Connection::open(&path).unwrap().execute_batch(damage).unwrap();
    let window = Selection { since: Some(at(1)), until: Some(at(2)), ..Selection::default() };
    let trace = vec![call(0, 1_000_001), call(0, 2_000_000)];
    assert_eq!(stored(&path, 1, window).unwrap(), Some(MpiCalls { trace, ..sends(1, 6, 0) }));
}

#[test]
fn calls_are_appended_to_a_file_of_an_earlier_version() {
    let (_folder, path) = released_sample();
    let before = all_of(&path, 2).unwrap();
    store(&path, [sends(1, 3, 2)]);
    assert_eq!(all_of(&path, 3), Some(sends(3, 3, 2)));
    let recording = Recording::open(&path).unwrap();
    let after = recording.mpi_totals(&recording.runs()[1], JobId(2)).unwrap().unwrap();
    assert_eq!((after.ranks.len(), after.ranks), (2, before.ranks));
}

#[test]
fn damaged_calls_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    for damage in [
        "UPDATE stored_jobs SET mpi_obstacles = '[1]'",
        "UPDATE stored_ranks SET fate = 3",
        "UPDATE stored_ranks SET mpi_ns = -1",
        "UPDATE stored_operations SET kind = 8",
        "UPDATE stored_traffic SET class = class + 5",
        "UPDATE stored_traffic SET number = 65",
        "INSERT INTO stored_seats VALUES (1, 1, 0, -1, NULL)",
        "UPDATE stored_traces SET calls = substr(calls, 1, length(calls) - 9)",
        "UPDATE stored_traces SET calls = unhex(substr(hex(calls), 1, 2 * length(calls) - 8) || '00000000')",
    ] {
        let path = folder.path().join(damage);
        store(&path, [sends(1, 3, 3)]);
        Connection::open(&path).unwrap().execute_batch(damage).unwrap();
        let error = format!("{:#}", stored(&path, 1, Selection::default()).expect_err(damage));
        assert!(error.contains("it is damaged"), "{error}");
    }
}

#[test]
fn a_trace_that_finds_no_room_is_counted_and_costs_no_interval() {
    const CALLS: usize = 400_000;
    let mut queue = Queue::default();
    queue.push(opening(1));
    let interval = |n| vec![Record::Sample(second(n)), record(sends(1, CALLS as u64, CALLS))];
    assert!((1..=5).all(|n| queue.push(interval(n))));
    assert!(queue.is_filling());
    let counts = |records: Vec<Record>| -> Vec<_> {
        let count = |record| match record {
            Record::MpiCalls(calls) => {
                let rank = &calls.ranks[&process(0)];
                assert_eq!(rank.operations["MPI_Send"].calls, CALLS as u64);
                Some((calls.trace.len(), rank.untraced_calls))
            }
            _ => None,
        };
        records.into_iter().filter_map(count).collect()
    };
    let (traced, untraced) = ((CALLS, 0), (0, CALLS as u64));
    assert_eq!(counts(queue.take()), [traced, traced, traced, untraced, untraced]);
    queue.written();
    queue.push(interval(6));
    assert_eq!(counts(queue.take()), [traced]);
}

#[test]
fn totals_outlast_a_gap_even_if_their_job_does_not() {
    let job = |id, end| Record::Job(Job { end, ..named_job(id) });
    let mut queue = Queue::default();
    queue.push(opening(1));
    queue.push(vec![record(sends(1, 1, 1))]);
    let full = (1..2000).find(|n| !queue.push(vec![Record::Sample(second(*n))])).unwrap();
    let idle = MpiCalls { job: JobId(3), ..MpiCalls::default() };
    queue.push(vec![job(2, None), job(3, None), record(idle)]);
    for _ in 0..1000 {
        queue.push([sends(1, 2, 2), sends(2, 3, 1)].map(record).into());
    }
    queue.push([1, 2, 3].map(|id| job(id, Some(at(full * 1000)))).into());
    queue.end_gap();
    let records = queue.take();
    assert_eq!(records.iter().filter(|record| matches!(record, Record::MpiCalls(_))).count(), 3);

    let (_folder, path) = scratch();
    import(&path, Existing::Refuse, records);
    for (mut expected, untraced) in [(sends(1, 2001, 1), 2000), (sends(2, 3000, 0), 1000)] {
        expected.ranks.get_mut(&process(0)).unwrap().untraced_calls = untraced;
        assert_eq!(all_of(&path, expected.job.0), Some(expected));
    }
    let jobs = Recording::open(&path).unwrap().runs()[0].jobs.clone();
    assert_eq!(jobs.iter().map(|job| job.end).collect::<Vec<_>>(), [Some(at(full * 1000)); 2]);
}

#[test]
fn the_next_file_knows_the_running_ranks_and_their_communicators_but_not_their_counts() {
    let folder = tempfile::tempdir().unwrap();
    let archive = Archive { folder: folder.path().into(), keep_for: None, keep_bytes: None };
    let mut recorder = Recorder::start_archive(archive, None).unwrap();
    let seated = Rank {
        world: Some(2),
        library: "MPICH".into(),
        is_probed: true,
        memberships: [(Communicator(7), Membership::Sorted { key: -1, parent: None })].into(),
        ..Rank::default()
    };
    let ended = Rank { fate: Fate::Finalized, ..seated.clone() };
    let obstacles = BTreeSet::from([Note::new(NoteCode::MpiStatic, "It is static.")]);
    let ranks = [(process(0), seated), (process(1), ended)].into();
    let mut start = MpiCalls { job: JobId(1), ranks, trace: Vec::new(), obstacles };
    let empty = MpiCalls { job: JobId(2), ..MpiCalls::default() };

    assert!(recorder.begin_file(true, || opening(3)));
    recorder.send([start.clone(), empty.clone(), sends(1, 5, 5)].map(record).into());
    assert!(recorder.begin_file(true, || opening(3)));
    recorder.send(vec![record(sends(1, 2, 0))]);
    recorder.finish().unwrap();

    let files = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let next = files.max().unwrap();
    start.ranks.remove(&process(1));
    add(&mut start, &sends(1, 2, 0));
    assert_eq!([1, 2, 3].map(|job| all_of(&next, job)), [Some(start), Some(empty), None]);
}

const SIZES: [Size; 4] = [Size::Bits(0), Size::Bits(11), Size::Bits(64), Size::Unknown];

fn any_communicator() -> impl Strategy<Value = Communicator> {
    select(&[0, 7, u64::MAX][..]).prop_map(Communicator)
}

fn any_peer() -> impl Strategy<Value = Peer> {
    let rank = || select(&[0, 1, u32::MAX][..]);
    let member = (any_communicator(), rank()).prop_map(|(id, rank)| Peer::Member(id, rank));
    prop_oneof![rank().prop_map(Peer::World), member, Just(Peer::Unknown)]
}

fn any_name() -> impl Strategy<Value = Arc<str>> {
    select(&["MPI_Send", "MPI_Bcast", Rank::SAMPLED_POLLS][..]).prop_map(Arc::from)
}

fn any_count() -> impl Strategy<Value = u64> {
    prop_oneof![0..3_u64, 0..1_u64 << 58]
}

prop_compose! {
    fn any_traffic()(messages in any_count(), bytes in any_count()) -> Traffic {
        Traffic { messages, bytes }
    }
}

prop_compose! {
    fn any_operation()(
        (kind, calls, ns) in (select(&Kind::ALL[..]), any_count(), any_count()),
        instructions in option::of(any_count()),
        sizes in btree_map(select(&SIZES[..]), any_traffic(), 0..3),
        peers in btree_map(any_peer(), any_traffic(), 0..4),
    ) -> Operation {
        Operation { kind, calls, ns, instructions, sizes, peers }
    }
}

fn any_membership() -> impl Strategy<Value = Membership> {
    let sorted = (any::<i32>(), option::of(any_communicator()));
    let sorted = sorted.prop_map(|(key, parent)| Membership::Sorted { key, parent });
    prop_oneof![any::<u32>().prop_map(Membership::At), sorted]
}

prop_compose! {
    fn any_rank()(
        (world, library) in (option::of(1..9_u32), select(&["", "MPICH"][..]).prop_map_into()),
        since in option::of((0..99_i64).prop_map(at)),
        fate in select(&[Fate::Running, Fate::Crashed, Fate::Finalized][..]),
        (is_probed, polls_sampled) in any::<(bool, bool)>(),
        (application_ns, mpi_ns, probe_ns) in (any_count(), any_count(), any_count()),
        (lost_entries, untraced_calls) in (any_count(), any_count()),
        application_instructions in option::of(any_count()),
        counts in option::of((0..2_u32, 0..99_i64)),
        operations in btree_map(any_name(), any_operation(), 0..3),
        memberships in btree_map(any_communicator(), any_membership(), 0..3),
    ) -> Rank {
        let full = counts.map(|(number, value)| full_reading(&group("cpu", number, 2), vec![1, value]));
        let readings = full.into_iter().map(|full| Reading { counted_ns: 5, ..full }).collect();
        Rank {
            world, library, is_probed, since, fate, application_ns, mpi_ns, application_instructions,
            readings, operations, memberships, polls_sampled, probe_ns, lost_entries, untraced_calls,
        }
    }
}

prop_compose! {
    fn any_call()(
        (rank, tid, operation) in (0..3_u32, 0..2_u32, any_name()),
        (start, ns) in (-(1_i64 << 50)..1 << 50, option::of(0..u64::MAX)),
        peer in option::of(any_peer()),
        (bytes, application_instructions) in any::<(Option<u64>, Option<u64>)>(),
    ) -> Call {
        Call { tid, operation, ns, peer, bytes, application_instructions, ..call(rank, start) }
    }
}

fn any_calls() -> impl Strategy<Value = MpiCalls> {
    let ranks = btree_map((0..3_u32).prop_map(process), any_rank(), 0..3);
    let obstacle = option::of(select(&["mpi_static", "mpi_unknown"][..]));
    (ranks, vec(any_call(), 0..9), obstacle).prop_map(|(mut ranks, trace, code)| {
        for call in &trace {
            ranks.entry(call.process.clone()).or_default();
        }
        let obstacles = code.map(|code| Note::new(code.into(), "'é\"")).into_iter().collect();
        MpiCalls { job: JobId(1), ranks, trace, obstacles }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..fixed_seed() })]

    #[test]
    fn totals_add_up_and_each_threads_calls_come_back_in_order(all in vec(any_calls(), 1..9)) {
        let (_folder, path) = scratch();
        let (mut database, mut writer) = empty_recording(&path);
        write_after_a_failure(&mut writer, &mut database, &opening(2));
        let mut expected = MpiCalls { job: JobId(1), ..MpiCalls::default() };
        for calls in &all {
            let batch = [calls.clone(), sends(2, 1, 1)].map(record);
            write_after_a_failure(&mut writer, &mut database, &batch);
            add(&mut expected, calls);
            expected.trace.extend_from_slice(&calls.trace);
        }
        let mut found = all_of(&path, 1).unwrap();
        for calls in [&mut found, &mut expected] {
            calls.trace.sort_by_key(|call| (call.process.rank, call.tid));
        }
        prop_assert_eq!(found, expected);
        prop_assert_eq!(all_of(&path, 2), Some(sends(2, all.len() as u64, all.len())));
    }
}
