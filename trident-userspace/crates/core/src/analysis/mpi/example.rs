//! An invented MPI job, whose figures can be worked by hand.

use std::ops::Range;
use std::time::Duration;

use crate::analysis::example::{JOB, SECOND, header, one_sample, reading, scheduler, skylake_core};
use crate::model::mpi::{Fate, Kind, Operation, Peer, Process, Rank, Size, Traffic};
use crate::model::{MpiCalls, Reading, Record};

/// A reading of a Skylake at 1 GHz, where each instruction takes one of a cycle's four slots.
pub fn counted(seconds: u64, ipc: i64) -> Reading {
    let cycles = (seconds * SECOND).cast_signed();
    let work = ipc * cycles;
    reading(&skylake_core(), seconds * SECOND, seconds * SECOND, &[cycles, work, 1, work, work, 0])
}

/// An operation with `calls` calls, each of which moves `bytes`.
pub fn operation(kind: Kind, calls: u64, bytes: u64, peer: Option<Peer>) -> Operation {
    let traffic = Traffic { messages: calls, bytes: calls * bytes };
    let bits = u8::try_from(u64::BITS - bytes.leading_zeros()).unwrap();
    let peers = peer.map(|peer| (peer, traffic)).into_iter().collect();
    Operation { kind, calls, sizes: [(Size::Bits(bits), traffic)].into(), peers, ..<_>::default() }
}

/// Some of four ranks that run for 10 s. Rank 0 computes for 8 s and the others for 4 s, at 10⁹
/// instructions a second. Each sends 1,000 messages of 1 MB to the next, in 1 s, and waits for the
/// rest of the time in 100 reductions of 8 bytes, at three times that pace.
pub fn ring(host: &str, ranks: Range<u32>) -> MpiCalls {
    let rank = |rank: u32| {
        let computing = if rank == 0 { 8 } else { 4 };
        let lasting = |seconds, operation| Operation {
            ns: seconds * SECOND,
            instructions: Some(3 * seconds * SECOND),
            ..operation
        };
        let send = operation(Kind::Send, 1000, 1_000_000, Some(Peer::World((rank + 1) % 4)));
        let init = Operation { kind: Kind::Lifetime, calls: 1, ..Operation::default() };
        let reduce = operation(Kind::Collective, 100, 8, None);
        let operations = [
            ("MPI_Init".into(), lasting(20, init)),
            ("MPI_Send".into(), lasting(1, send)),
            ("MPI_Allreduce".into(), lasting(9 - computing, reduce)),
        ];
        let totals = Rank {
            world: Some(4),
            library: "Open MPI".into(),
            fate: Fate::Finalized,
            application_ns: computing * SECOND,
            mpi_ns: (10 - computing) * SECOND,
            application_instructions: Some(computing * SECOND),
            readings: vec![counted(computing, 1)],
            operations: operations.into(),
            probe_ns: SECOND / 20,
            ..Rank::default()
        };
        (Process { rank, host: host.into(), pid: 100 + rank }, totals)
    };
    MpiCalls { job: JOB, ranks: ranks.map(rank).collect(), ..MpiCalls::default() }
}

pub fn rank(calls: &mut MpiCalls, rank: usize) -> &mut Rank {
    calls.ranks.values_mut().nth(rank).unwrap()
}

/// Changes a rank to what entry probes would have seen, with no datatype known.
pub fn probe(rank: &mut Rank) {
    (rank.is_probed, rank.application_instructions) = (true, None);
    rank.readings.clear();
    for operation in rank.operations.values_mut().filter(|call| !call.sizes.is_empty()) {
        operation.instructions = None;
        operation.sizes = [(Size::Unknown, Traffic { messages: operation.calls, bytes: 0 })].into();
        operation.peers.values_mut().for_each(|traffic| traffic.bytes = 0);
    }
}

/// Ten seconds from `start` in which a job keeps all 4 CPUs of a Skylake busy, and looks efficient.
pub fn run(host: &str, start: u64, calls: MpiCalls) -> Vec<Record> {
    let times = scheduler();
    let mut header = header(&[&times, &skylake_core()]);
    (header.host.name, header.host.model, header.host.cpus) =
        (host.into(), Some("skylakex".into()), 4);
    header.start += Duration::from_secs(start);
    let span = 40 * SECOND;
    let busy = reading(&times, span, span, &[span.cast_signed(), 0, 0, 0, 0]);
    let mut records = one_sample(header, 10, vec![busy, counted(40, 3)]);
    records.push(Record::MpiCalls(calls.into()));
    records
}
