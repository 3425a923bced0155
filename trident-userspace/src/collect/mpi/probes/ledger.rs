//! Turns the kernel's totals for the ranks into each job's records.

use std::{
    collections::{BTreeMap, HashMap},
    mem::{offset_of, take},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use aya::maps::{self, IterableMap, MapData};
use bytemuck::Zeroable;
use jiff::Timestamp;
use trident_ebpf::mpi::{self, Handle, Key, UNKNOWN, owner, stage};

use super::{
    calibrate::{Cost, OWN_NUMBER},
    functions::FUNCTIONS,
    ranks::{Probed, Ranks},
    totals::{Counted, Rows, Totals, peer},
};
use crate::{
    collect::mpi::Jobs,
    model::{
        JobId, Note,
        mpi::{Call, Fate, MpiCalls, Process, Rank},
    },
    sys::{self, Plain},
};

/// How often the totals of a running job are handed on, unless its calls are traced.
const EVERY: Duration = Duration::from_secs(10);
/// So many ranks that have gone are not left to wait for that.
const MOST_GONE: usize = 64;

struct Account {
    job: Option<JobId>,
    process: Option<Process>,
    counted: Counted,
    /// As it was last reported.
    before: mpi::Rank,
}

pub struct Ledger {
    totals: Totals,
    handles: maps::HashMap<MapData, u64, Plain<Handle>>,
    rows: Rows,
    cost: Cost,
    host: Arc<str>,
    is_traced: bool,
    accounts: HashMap<u16, Account>,
    epoch: u32,
    epoch_began: Instant,
}

impl Ledger {
    pub fn new(
        totals: Totals,
        handles: maps::HashMap<MapData, u64, Plain<Handle>>,
        rows: Rows,
        (cost, host): (Cost, Arc<str>),
        is_traced: bool,
    ) -> Self {
        let (accounts, epoch, epoch_began) = (HashMap::new(), 0, Instant::now());
        Self { totals, handles, rows, cost, host, is_traced, accounts, epoch, epoch_began }
    }

    /// Adds to `records` what is due.
    pub fn close(
        &mut self,
        ranks: &mut Ranks,
        jobs: &Jobs,
        records: &mut BTreeMap<JobId, MpiCalls>,
    ) -> Result<()> {
        ranks.reap();
        ranks.obstacles.retain(|(who, note)| match jobs.of(*who) {
            Some(Some(job)) if jobs.known.contains(&job) => {
                records.entry(job).or_default().obstacles.insert(note.clone());
                false
            }
            other => other.flatten().is_some_and(|job| !jobs.is_over(job)),
        });
        let mut over = Vec::new();
        for (&number, probed) in &ranks.all {
            let new = || Account {
                job: None,
                process: None,
                counted: Counted::default(),
                before: Zeroable::zeroed(),
            };
            let account = self.accounts.entry(number).or_insert_with(new);
            let job = account.job.map_or_else(|| jobs.of(probed.who), |job| Some(Some(job)));
            account.job = job.flatten();
            if job.map_or(probed.is_gone, |job| job.is_none_or(|job| jobs.is_over(job))) {
                over.push(number);
            }
        }
        let gone = ranks.all.values().filter(|own| own.is_gone).count();
        let is_old = self.epoch_began.elapsed() >= EVERY;
        if !(is_old || self.is_traced || gone >= MOST_GONE || !over.is_empty()) {
            return Ok(());
        }

        ranks.drain_trace();
        self.read(ranks, is_old)?;
        let clock = Timestamp::now() - sys::monotonic();
        let states: HashMap<_, _> =
            ranks.all.keys().map(|&own| (own, ranks.board.read(own))).collect();
        for &number in &over {
            let unseen_ns = ranks.unseen_ns(number);
            if let Some(own) = ranks.all.get_mut(&number).filter(|own| !own.is_gone) {
                own.last_ns = unseen_ns;
            }
        }
        for (&number, probed) in &mut ranks.all {
            let Some(account) = self.accounts.get_mut(&number) else { continue };
            let Some(job) = account.job.filter(|job| jobs.known.contains(job)) else { continue };
            let now = states[&number];
            let is_final = probed.is_gone || over.contains(&number);
            // Only then does it know which rank it is.
            if now.stage >= stage::RUNNING || now.stage == stage::STARTING && is_final {
                let record = records.entry(job).or_default();
                account.report(probed, &now, (&self.rows, self.cost, &self.host, clock), record);
            } else if is_final && !probed.is_gone {
                let text = format!(
                    "Some processes had {} loaded, but began no call while they were measured. They may be waiting inside one that began earlier.",
                    probed.library
                );
                records.entry(job).or_default().obstacles.insert(Note::new("mpi_silent", text));
            }
            if probed.is_gone {
                over.push(number);
            }
        }
        for number in over {
            self.accounts.remove(&number);
            ranks.release(number);
        }
        Ok(())
    }

    /// An entry is deleted a whole epoch after its own has ended, or once its rank has no probes.
    fn read(&mut self, ranks: &mut Ranks, ends_epoch: bool) -> Result<()> {
        let oldest = if ends_epoch { self.epoch } else { 0 };
        if ends_epoch {
            (self.epoch, self.epoch_began) = (self.epoch + 1, Instant::now());
        }
        let closed = ranks.take_closed();
        let mut current = HashMap::new();
        for number in ranks.all.keys() {
            // A rank that came since the last read is still in its first epoch.
            current.insert(*number, ranks.board.read(*number).epoch);
            ranks.board.write(*number, offset_of!(mpi::Rank, epoch), u64::from(self.epoch));
        }
        let is_closed = |key: &Key| match current.get(&key.rank) {
            Some(own) => key.epoch < oldest && u64::from(key.epoch) != *own,
            None => key.rank == OWN_NUMBER || closed.contains(&key.rank),
        };
        let gained = |key: &Key, amounts| {
            self.accounts
                .get_mut(&key.rank)
                .into_iter()
                .for_each(|own| own.counted.add(key, amounts));
        };
        self.totals.take(is_closed, gained).context("cannot read the counts of MPI's calls")?;
        if !closed.is_empty() {
            let handles = sys::entries::<u64, Handle>(self.handles.map())?;
            for (key, _) in handles.iter().filter(|(key, _)| closed.contains(&owner(*key))) {
                let _ = self.handles.remove(key);
            }
            ranks.recycle(&closed);
        }
        Ok(())
    }
}

impl Account {
    /// `clock` is the time of day at which the monotonic clock began.
    fn report(
        &mut self,
        probed: &mut Probed,
        now: &mpi::Rank,
        (rows, cost, host, clock): (&Rows, Cost, &Arc<str>, Timestamp),
        record: &mut MpiCalls,
    ) {
        let before = std::mem::replace(&mut self.before, *now);
        let is_counted = now.is_counted != 0;
        let process = self.process.get_or_insert_with(|| Process {
            rank: now.world.rank.try_into().unwrap_or(0),
            host: host.clone(),
            pid: probed.who.pid,
        });
        let instructions = now.application_instructions - before.application_instructions;
        let [last_application_ns, last_mpi_ns] = take(&mut probed.last_ns);
        let rank = Rank {
            world: now.world.size.try_into().ok(),
            library: probed.library.into(),
            since: (now.init_ns[0] == 0).then_some(probed.attached),
            fate: match now.stage {
                stage::FINALIZED => Fate::Finalized,
                _ if probed.is_gone => Fate::Crashed,
                _ => Fate::Running,
            },
            application_ns: now.application_ns - before.application_ns + last_application_ns,
            mpi_ns: now.mpi_ns - before.mpi_ns + last_mpi_ns,
            application_instructions: is_counted
                .then(|| instructions + take(&mut probed.last_instructions)),
            polls_sampled: now.polls_sampled != 0,
            probe_ns: (now.probed - before.probed) * cost.ns,
            lost_entries: now.lost_entries - before.lost_entries,
            untraced_calls: now.untraced_calls - before.untraced_calls + take(&mut probed.untraced),
            ..take(&mut self.counted).finish(rows, is_counted)
        };
        if is_counted && (now.failed_reads != 0 || probed.has_uncounted_threads) {
            let text = "Some of the ranks' instructions were not counted: the collector was paused, or no counter was free.";
            record.obstacles.insert(Note::new("mpi_uncounted", text));
        }
        let call = |call: mpi::Call| {
            Some(Call {
                process: process.clone(),
                tid: call.tid,
                operation: FUNCTIONS.get(usize::from(call.probe.operation()))?.name.clone(),
                start: clock + Duration::from_nanos(call.start_ns),
                ns: Some(call.ns),
                peer: peer(call.among, call.peer),
                bytes: (call.bytes != UNKNOWN).then_some(call.bytes),
                application_instructions: is_counted.then_some(call.application_instructions),
            })
        };
        record.trace.extend(take(&mut probed.trace).into_iter().filter_map(call));
        record.ranks.insert(process.clone(), rank);
    }
}
