//! The rows of the tables whose names begin with `mpi_`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use trident_core::analysis::mpi::{CommunicatorRanks, Volume, moved};
use trident_core::analysis::{Identity, IdentityAssigner};
use trident_core::model::Job;
use trident_core::model::mpi::{Call, Fate, Kind, Operation, Peer, Process, Rank, Size, Traffic};

use super::{Cell, Rows, Table};
use crate::recording::Recording;

pub const TABLES: [Table; 5] =
    [Table::MpiRanks, Table::MpiOperations, Table::MpiSizes, Table::MpiPeers, Table::MpiCalls];

impl<'a> Rows<'a> {
    pub(super) fn mpi(&mut self, recording: &Recording) -> Result<()> {
        let mut identities = IdentityAssigner::default();
        (self.source.selection.jobs(self.run))
            .try_for_each(|job| self.mpi_job(recording, job, &identities.identify(job)))
    }

    fn mpi_job(&mut self, recording: &Recording, job: &'a Job, identity: &Identity) -> Result<()> {
        let (run, source) = (self.run, self.source);
        let Some(totals) = recording.mpi_totals(run, job.id)? else { return Ok(()) };
        let operations = totals.ranks.values().flat_map(|rank| rank.operations.values());
        let mut peers = operations.flat_map(|operation| operation.peers.keys());
        let has_members = peers.any(|peer| matches!(peer, Peer::Member(..)))
            // The trace can be ahead of the totals, and so name peers that the totals lack.
            || totals.ranks.values().any(|rank| !rank.memberships.is_empty());
        let everywhere = (has_members && source.wants(&[Table::MpiPeers, Table::MpiCalls]))
            .then(|| source.communicators.of(identity, source.selection))
            .transpose()?
            .flatten();
        // Another run of a job with the same name may order its ranks differently. This run's own
        // memberships then decide.
        let here = CommunicatorRanks::new(&totals.ranks);
        let world_rank = |peer| {
            everywhere.and_then(|all| all.world_rank(peer)).or_else(|| here.world_rank(peer))
        };

        let (id, host) = (self.id(job.id.0).into(), Cell::Text(&run.header.host.name));
        let owner = |process: &Process| {
            [id, host, Cell::Text(&job.name), process.rank.into(), process.pid.into()]
        };
        for (process, rank) in &totals.ranks {
            self.rank(&owner(process), rank)?;
            for (name, operation) in &rank.operations {
                let what = [Cell::Text(name), operation.kind.name().into()];
                self.operation(&[&owner(process)[..], &what].concat(), operation, &world_rank)?;
            }
        }
        if source.wants(&[Table::MpiCalls]) {
            recording.mpi_trace(run, job.id, source.selection, &mut |call| {
                self.call(&owner(&call.process), call, call.peer.and_then(world_rank))
            })?;
            self.partition_time = run.header.start;
        }
        Ok(())
    }

    fn rank(&mut self, owner: &[Cell], rank: &Rank) -> Result<()> {
        let sent = Volume::of(Kind::Send, rank.operations.values());
        let fate = match rank.fate {
            Fate::Running => "running",
            Fate::Crashed => "crashed",
            Fate::Finalized => "finalized",
        };
        let cells = [
            rank.world.into(),
            Some(&rank.library).filter(|name| !name.is_empty()).into(),
            fate.into(),
            rank.since.into(),
            count(sent.messages),
            sent.known_bytes().map(count).into(),
            rank.application_instructions.map(count).into(),
            Cell::seconds(rank.application_ns),
            Cell::seconds(rank.mpi_ns),
            Cell::seconds(rank.probe_ns),
            rank.polls_sampled.into(),
            count(rank.lost_entries),
            count(rank.untraced_calls),
            rank.is_estimated().into(),
            rank.is_probed.into(),
        ];
        self.put(Table::MpiRanks, &[owner, &cells].concat())
    }

    fn operation(
        &mut self,
        owner: &[Cell],
        operation: &Operation,
        world_rank: &dyn Fn(Peer) -> Option<u32>,
    ) -> Result<()> {
        let all = moved(operation);
        let cells = [
            count(operation.calls),
            count(all.messages),
            count(all.bytes),
            count(operation.unknown_sizes()),
            Cell::seconds(operation.ns),
            operation.instructions.map(count).into(),
        ];
        self.put(Table::MpiOperations, &[owner, &cells].concat())?;

        for (size, Traffic { messages, bytes }) in &operation.sizes {
            let cells = match size {
                Size::Bits(bits) => {
                    let beyond = 1_u64 << bits.min(&63);
                    [beyond / 2, beyond - 1, *messages, *bytes].map(count)
                }
                Size::Unknown => [Cell::Null, Cell::Null, count(*messages), Cell::Null],
            };
            self.put(Table::MpiSizes, &[owner, &cells].concat())?;
        }

        // One rank can be reached through several communicators.
        let mut peers: BTreeMap<Option<u32>, Traffic> = BTreeMap::new();
        for (peer, traffic) in &operation.peers {
            *peers.entry(world_rank(*peer)).or_default() += *traffic;
        }
        peers.into_iter().try_for_each(|(peer, traffic)| {
            let cells = [peer.into(), count(traffic.messages), count(traffic.bytes)];
            self.put(Table::MpiPeers, &[owner, &cells].concat())
        })
    }

    fn call(&mut self, owner: &[Cell], call: &Call, peer: Option<u32>) -> Result<()> {
        // `--until` includes a call at exactly midnight, so that call belongs to the day before.
        self.partition_time = call.start.checked_sub(Duration::from_nanos(1))?;
        let cells = [
            call.tid.into(),
            call.start.as_duration().as_secs_f64().into(),
            call.ns.map(Cell::seconds).into(),
            Cell::Text(&call.operation),
            peer.into(),
            call.bytes.map(count).into(),
            call.application_instructions.map(count).into(),
        ];
        self.put(Table::MpiCalls, &[owner, &cells].concat())
    }
}

fn count(number: u64) -> Cell<'static> {
    Cell::Integer(number.try_into().unwrap_or(i64::MAX))
}
