//! Turns the kernel's totals for the ranks into each job's records.

use std::collections::{BTreeMap, HashMap};
use std::mem::{offset_of, take};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use aya::maps::{self, IterableMap, MapData};
use bytemuck::Zeroable;
use jiff::Timestamp;
use sys::Plain;
use trident_core::model::mpi::{Call, Fate, MpiCalls, Process, Rank};
use trident_core::model::{JobId, Note, NoteCode};
use trident_ebpf::mpi::{self, Key, Message, NO_PEER, UNKNOWN, rank_of, stage};

use super::links::CALIBRATION_RANK;
use super::ranks::{ProbedRank, ProbedRanks};
use super::totals::{Rows, Totals, peer};
use crate::sources::mpi::{Jobs, OPERATIONS, REPORT_EVERY, host_name};

/// Once this many ranks have gone, they are reported without waiting for [`REPORT_EVERY`].
const MAX_GONE: usize = 64;

struct Reported {
    job: Option<JobId>,
    process: Option<Process>,
    /// The rank's state when it was last reported.
    before: mpi::Rank,
}

pub struct Reporter {
    totals: Totals,
    requests: maps::HashMap<MapData, u64, Plain<Message>>,
    /// The cost of one probed call.
    probe_ns: u64,
    host: Arc<str>,
    is_traced: bool,
    reported: HashMap<u16, Reported>,
    epoch: u32,
    epoch_began: Instant,
}

impl Reporter {
    pub fn new(
        totals: Totals,
        requests: maps::HashMap<MapData, u64, Plain<Message>>,
        probe_ns: u64,
        is_traced: bool,
    ) -> Self {
        let (reported, epoch, epoch_began) = (HashMap::new(), 0, Instant::now());
        let host = host_name();
        Self { totals, requests, probe_ns, host, is_traced, reported, epoch, epoch_began }
    }

    /// Adds to `records` whatever is due to be reported.
    pub fn close(
        &mut self,
        ranks: &mut ProbedRanks,
        rows: &Rows,
        jobs: &Jobs,
        records: &mut BTreeMap<JobId, MpiCalls>,
    ) -> Result<()> {
        ranks.reap();
        ranks.obstacles.retain(|(process, note)| match jobs.of(*process) {
            Some(Some(job)) if jobs.known.contains(&job) => {
                records.entry(job).or_default().obstacles.insert(note.clone());
                false
            }
            other => other.flatten().is_some_and(|job| !jobs.is_over(job)),
        });
        let mut over = Vec::new();
        // A rank that the wrapper has taken over is no longer among the probed ranks.
        self.reported.retain(|number, _| ranks.all.contains_key(number));
        for (&number, probed) in ranks.all.iter().filter(|(_, rank)| !rank.is_wrapped) {
            let new = || Reported { job: None, process: None, before: Zeroable::zeroed() };
            let previous = self.reported.entry(number).or_insert_with(new);
            if jobs.assign(&mut previous.job, Some(probed.process)).unwrap_or(probed.is_gone) {
                over.push(number);
            }
        }
        let gone = ranks.all.values().filter(|rank| rank.is_gone).count();
        let is_old = self.epoch_began.elapsed() >= REPORT_EVERY;
        let has_wrapped = ranks.all.values().any(|rank| rank.is_wrapped);
        if !(is_old || self.is_traced || has_wrapped || gone >= MAX_GONE || !over.is_empty()) {
            return Ok(());
        }

        for &number in &over {
            ranks.detach(number);
        }
        ranks.drain_trace();
        self.read(ranks, is_old)?;
        let clock = Timestamp::now() - sys::monotonic();
        for (&number, probed) in &mut ranks.all {
            let Some(previous) = self.reported.get_mut(&number) else { continue };
            let Some(job) = previous.job.filter(|job| jobs.known.contains(job)) else { continue };
            let now = ranks.map.read(number);
            let is_final = probed.is_gone || over.contains(&number);
            // A process knows its rank only once `MPI_Init` has returned.
            if now.stage >= stage::RUNNING || now.stage == stage::STARTING && is_final {
                let record = records.entry(job).or_default();
                previous.report(probed, &now, (rows, self.probe_ns, &self.host, clock), record);
            } else if is_final && !probed.is_gone {
                let record = records.entry(job).or_default();
                let text = format!(
                    "Some processes had {} loaded, but began no call while they were measured. They may be waiting inside one that began earlier.",
                    probed.library.0
                );
                record.obstacles.insert(Note::new(NoteCode::MpiSilent, text));
            }
            if probed.is_gone {
                over.push(number);
            }
        }
        for number in over {
            self.reported.remove(&number);
            ranks.release(number);
        }
        Ok(())
    }

    /// Reads the kernel's totals. An entry is deleted a whole epoch after its own epoch has ended,
    /// or once its rank has no probes.
    fn read(&mut self, ranks: &mut ProbedRanks, ends_epoch: bool) -> Result<()> {
        let oldest = if ends_epoch { self.epoch } else { 0 };
        if ends_epoch {
            (self.epoch, self.epoch_began) = (self.epoch + 1, Instant::now());
        }
        let closed = ranks.take_closed();
        let mut current = HashMap::new();
        for number in ranks.all.keys() {
            // A rank that came since the last read is still in its first epoch.
            current.insert(*number, ranks.map.read(*number).epoch);
            ranks.map.write(*number, offset_of!(mpi::Rank, epoch), u64::from(self.epoch));
        }
        let is_closed = |key: &Key| match current.get(&key.rank) {
            Some(epoch) => key.epoch < oldest && u64::from(key.epoch) != *epoch,
            None => key.rank == CALIBRATION_RANK || closed.contains(&key.rank),
        };
        let gained = |key: &Key, amounts| {
            if let Some(rank) = ranks.all.get_mut(&key.rank) {
                rank.counted.add(key, amounts);
            }
        };
        self.totals.take(is_closed, gained).context("cannot read the counts of MPI's calls")?;
        if !closed.is_empty() {
            let requests = sys::entries::<u64, Message>(self.requests.map())?;
            for (key, _) in requests.iter().filter(|(key, _)| closed.contains(&rank_of(*key))) {
                let _ = self.requests.remove(key);
            }
            ranks.recycle(&closed);
        }
        Ok(())
    }
}

impl Reported {
    /// `clock` is the time of day at which the monotonic clock began.
    fn report(
        &mut self,
        probed: &mut ProbedRank,
        now: &mpi::Rank,
        (rows, probe_ns, host, clock): (&Rows, u64, &Arc<str>, Timestamp),
        record: &mut MpiCalls,
    ) {
        let before = std::mem::replace(&mut self.before, *now);
        let process = self.process.get_or_insert_with(|| Process {
            rank: now.world_rank.try_into().unwrap_or(0),
            host: host.clone(),
            pid: probed.process.pid,
        });
        let counted = take(&mut probed.counted).finish(rows);
        let rank = Rank {
            world: now.world_size.try_into().ok(),
            library: probed.library.0.into(),
            is_probed: true,
            since: (now.saw_init == 0).then_some(probed.attached),
            fate: match now.stage {
                stage::FINALIZED => Fate::Finalized,
                _ if probed.is_gone => Fate::Crashed,
                _ => Fate::Running,
            },
            application_ns: now.application_ns - before.application_ns + counted.application_ns,
            mpi_ns: now.mpi_ns - before.mpi_ns + counted.mpi_ns,
            polls_sampled: now.polls_sampled != 0,
            probe_ns: (now.probed - before.probed) * probe_ns,
            lost_entries: now.lost_entries - before.lost_entries,
            untraced_calls: now.untraced_calls - before.untraced_calls + take(&mut probed.untraced),
            ..counted
        };
        if now.unknown_starts != before.unknown_starts {
            let text = "Some persistent requests were started whose making was not seen. They may be sends or receives, so their messages are not counted.";
            record.obstacles.insert(Note::new(NoteCode::MpiUnknownRequests, text));
        }
        let call = |call: mpi::Call| {
            Some(Call {
                process: process.clone(),
                tid: call.tid,
                operation: OPERATIONS.get(usize::from(call.operation))?.0.clone(),
                start: clock + Duration::from_nanos(call.start_ns),
                ns: None,
                peer: (call.peer != NO_PEER).then(|| peer(call.peer)),
                bytes: (call.bytes != UNKNOWN).then_some(call.bytes),
                application_instructions: None,
            })
        };
        record.trace.extend(take(&mut probed.trace).into_iter().filter_map(call));
        record.ranks.insert(process.clone(), rank);
    }
}
