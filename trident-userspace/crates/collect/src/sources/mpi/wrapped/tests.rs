//! Tests with shared totals that no wrapper wrote.

use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};
use trident_core::model::{MpiCalls, mpi};
use trident_mpi::shared_totals::{Call, Entry, Header, Key, RING_CALLS, SharedTotals, Slot, total};

use super::Client;
use super::ranks::{ReportContext, WrappedRank};
use super::report::{Clock, Moment};
use super::totals_file::TotalsFile;
use crate::plan::{MpiPlan, MpiRequest};

fn totals_in_memory() -> (File, TotalsFile) {
    let file = File::from(memfd_create("totals", MemfdFlags::CLOEXEC).unwrap());
    (file.try_clone().unwrap(), TotalsFile::new(file).unwrap())
}

fn write<T: bytemuck::Pod>(file: &File, offset: usize, items: &[T]) {
    file.write_all_at(bytemuck::cast_slice(items), offset as u64).unwrap();
}

/// Mostly values that mean something, or at which sums overflow.
fn word(random: &mut fastrand::Rng) -> u64 {
    let (what, operation) = (random.u8(..5), random.u16(..300));
    let key = Key { what, operation, number: random.u32(..) >> random.u32(..32) }.pack(0);
    let words =
        [0, random.u64(..4), random.u64(..300), key, u64::MAX - random.u64(..3), random.u64(..)];
    words[random.usize(..words.len())]
}

#[test]
fn random_totals_never_report_a_rank_or_peer_outside_the_world() {
    let (mut random, start) = (fastrand::Rng::with_seed(15), Moment::now());
    let plan = MpiPlan { request: MpiRequest { trace: true, exact: false }, instructions: None };
    let (mut placed, mut peers) = (0, 0);
    for _ in 0..100 {
        let (file, totals) = totals_in_memory();
        let mut joined = WrappedRank::new(Client { pid: 1, user: 0 }, totals);
        let mut sum = MpiCalls::default();
        for round in 0..3 {
            let parts = [
                (0, size_of::<Header>() + 3 * size_of::<Slot>()),
                (offset_of!(SharedTotals, entries), 50 * size_of::<Entry>()),
                (offset_of!(SharedTotals, ring), 50 * size_of::<Call>()),
            ];
            for (offset, bytes) in parts {
                let words: Vec<_> = (0..bytes / 8).map(|_| word(&mut random)).collect();
                write(&file, offset, &words);
            }
            if random.u8(..4) == 0 {
                file.set_len(random.u64(..1000)).unwrap();
            }
            let (clock, mut record) = (Clock::since(start), MpiCalls::default());
            let (host, is_final) = (&"node".into(), round == 2);
            let context = ReportContext { host, clock: &clock, plan: &plan, is_final };
            joined.report(&context, &mut 200, Vec::new(), &mut record);
            mpi::add(&mut sum, &record);
        }
        assert!(sum.ranks.len() <= 1);
        for (process, rank) in &sum.ranks {
            let world = rank.world.unwrap();
            assert!(process.rank < world);
            for peer in rank.operations.values().flat_map(|operation| operation.peers.keys()) {
                assert!(!matches!(peer, mpi::Peer::World(other) if *other >= world));
                peers += 1;
            }
            placed += 1;
        }
    }
    assert!(placed > 10 && peers > 10, "{placed} ranks, {peers} peers");
}

#[test]
fn a_file_that_is_not_in_memory_is_refused() {
    assert!(TotalsFile::new(File::open("/proc/self/status").unwrap()).is_none());
}

#[test]
fn the_ring_gives_each_whole_call_once_and_passes_one_that_stays_half_written() {
    let (file, mut totals) = totals_in_memory();
    let put = |numbers: std::ops::Range<u64>| {
        for number in numbers.clone() {
            let key = Key { what: total::CALLS, operation: 1, number: 0 }.pack(0);
            let call =
                Call { stamp: number + 1, key, bytes: number, ..bytemuck::Zeroable::zeroed() };
            let place = usize::try_from(number).unwrap() % RING_CALLS;
            write(&file, offset_of!(SharedTotals, ring) + place * size_of::<Call>(), &[call]);
        }
        write(&file, offset_of!(Header, traced), &[numbers.end]);
    };
    let mut drain = || {
        let mut calls = Vec::new();
        totals.drain(&mut calls, 1 << 20);
        calls.iter().map(|call| call.bytes).collect::<Vec<_>>()
    };
    put(0..3);
    put(4..6);
    assert_eq!([drain(), drain(), drain()], [vec![0, 1, 2], vec![4, 5], vec![]]);
    let ring = RING_CALLS as u64;
    put(6..ring + 100);
    assert_eq!(drain(), (100..ring + 100).collect::<Vec<_>>());
}
