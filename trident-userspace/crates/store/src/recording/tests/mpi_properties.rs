//! Any MPI totals and trace come back from a recording as they were stored.

use proptest::{collection::btree_map, option, sample::select};
use trident_core::model::mpi::*;

use super::{
    mpi::{all_of, call, process, record, sends},
    *,
};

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

fn any_operation() -> impl Strategy<Value = Operation> {
    let traffic =
        || (any_count(), any_count()).prop_map(|(messages, bytes)| Traffic { messages, bytes });
    let size = select(&[Size::Bits(0), Size::Bits(11), Size::Bits(64), Size::Unknown][..]);
    let maps = (btree_map(size, traffic(), 0..3), btree_map(any_peer(), traffic(), 0..4));
    (select(&Kind::ALL[..]), any_count(), any_count(), option::of(any_count()), maps).prop_map(
        |(kind, calls, ns, instructions, (sizes, peers))| Operation {
            kind,
            calls,
            ns,
            instructions,
            sizes,
            peers,
        },
    )
}

fn any_rank() -> impl Strategy<Value = Rank> {
    let sorted = (any::<i32>(), option::of(any_communicator()));
    let sorted = sorted.prop_map(|(key, parent)| Membership::Sorted { key, parent });
    let seats = btree_map(
        any_communicator(),
        prop_oneof![any::<u32>().prop_map(Membership::At), sorted],
        0..3,
    );
    let fate = select(&[Fate::Running, Fate::Crashed, Fate::Finalized][..]);
    let who = (option::of(1..9_u32), select(&["", "MPICH"][..]), option::of(0..99_i64), fate);
    let counts = (vec(any_count(), 5), option::of(any_count()), option::of((0..2_u32, 0..99_i64)));
    (who, any::<(bool, bool)>(), counts, btree_map(any_name(), any_operation(), 0..3), seats)
        .prop_map(
            |(
                (world, library, since, fate),
                (is_probed, polls_sampled),
                (counts, instructions, read),
                operations,
                seats,
            )| {
                let reading = |(number, value)| Reading {
                    counted_ns: 5,
                    ..whole(&group("cpu", number, 2), vec![1, value])
                };
                Rank {
                    world,
                    library: library.into(),
                    is_probed,
                    since: since.map(at),
                    fate,
                    application_ns: counts[0],
                    mpi_ns: counts[1],
                    application_instructions: instructions,
                    readings: read.map(reading).into_iter().collect(),
                    operations,
                    seats,
                    polls_sampled,
                    probe_ns: counts[2],
                    lost_entries: counts[3],
                    untraced_calls: counts[4],
                }
            },
        )
}

fn any_call() -> impl Strategy<Value = Call> {
    let amount = || option::of(any::<u64>());
    let times = (-(1_i64 << 50)..1 << 50, option::of(0..u64::MAX));
    (0..3_u32, 0..2_u32, times, any_name(), option::of(any_peer()), amount(), amount()).prop_map(
        |(rank, tid, (start, ns), operation, peer, bytes, application_instructions)| Call {
            tid,
            operation,
            ns,
            peer,
            bytes,
            application_instructions,
            ..call(rank, start)
        },
    )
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
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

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
