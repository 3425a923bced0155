//! Any MPI totals and trace come back from a recording as they were stored.

use proptest::{collection::btree_map, option, sample::select};
use trident_core::model::mpi::*;

use super::{
    mpi::{all_of, call, process, record, sends},
    *,
};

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
