//! Starts every source on one plan, and joins their counts into samples.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use tokio::time::Instant;

use super::Options;
use crate::{
    catalog::Catalog,
    collect::{
        cost::Meter,
        energy::Shares,
        node::Node,
        tasks::{NeverRuns, Tasks},
        uncore::Uncore,
        usage::Usage,
    },
    host::{Machine, stacks},
    jobs::Target,
    model::{Header, Host, Note, Record, Sample},
    plan::{self, Budget},
};

pub struct Sources {
    pub tasks: Tasks,
    node: Node,
    usage: Usage,
    shares: Option<Shares>,
    meter: Meter,
    pub started: Instant,
    last_read: Instant,
    said: BTreeSet<Note>,
}

impl Sources {
    pub fn start(target: &Target, catalog: &Catalog, options: &Options) -> Result<(Self, Header)> {
        let machine = Machine::detect(&options.sysfs)?;
        let mut budget = Budget::measure(&machine, catalog).sparing(options.spare_counters);
        let (tasks, mut plan) = loop {
            let plan = plan::plan(&options.request, &machine, catalog, &budget)?;
            match Tasks::start(target, &plan, &options.sysfs, options.tasks) {
                Err(error) if error.is::<NeverRuns>() => {
                    log::info!("planning smaller groups: {error}");
                    budget = budget.smaller().ok_or(error)?;
                }
                started => break (started?, plan),
            }
        };
        let uncore = Uncore::open(&plan.uncore, &mut plan.absent, &mut plan.notes);
        let stacks = stacks::devices(&options.sysfs, &machine);
        let host = Host { stacks, ..machine.describe(catalog) };
        let usage = Usage::start(target, &options.sysfs, host.cpus)?;
        let node = Node::open(&options.sysfs, &machine, uncore);
        let shares = Shares::start(&node.groups());
        let mut job_groups = tasks.groups();
        job_groups.extend(usage.found.iter().chain(shares.as_ref().map(|s| &s.group)).cloned());
        plan.notes.extend(target.note());
        let (start, started) = (now(), Instant::now());
        let header = Header {
            host,
            source: Header::OWN_SOURCE.to_owned(),
            start,
            interval: options.interval,
            job_groups,
            node_groups: node.groups(),
            absent: plan.absent,
            notes: plan.notes,
        };
        Ok((
            Self {
                tasks,
                node,
                usage,
                shares,
                meter: Meter::start()?,
                started,
                last_read: started,
                said: BTreeSet::new(),
            },
            header,
        ))
    }

    /// Closes every perf event. Times and waits are still counted.
    pub fn pause(&mut self) -> Result<()> {
        self.node.uncore.pause();
        self.tasks.pause()
    }

    pub fn resume(&mut self) -> Result<()> {
        self.tasks.resume()?;
        self.node.uncore.resume()
    }

    /// Ends an interval. Only the ends of jobs follow its sample.
    pub fn read(&mut self, last: bool) -> Result<Vec<Record>> {
        let before = std::mem::replace(&mut self.last_read, Instant::now());
        let mut sample =
            Sample { end: now(), length: self.last_read - before, ..Sample::default() };
        let (mut records, ends) = self.tasks.read(&mut sample, last)?;
        records.retain(|record| {
            if let Record::Note(note) = record { self.said.insert(note.clone()) } else { true }
        });
        sample.node = self.node.read(sample.length);
        self.usage.add_to(&mut sample, &records, &ends);
        if let Some(shares) = &mut self.shares {
            shares.add_to(&mut sample);
        }
        sample.cost = Some(self.meter.read()?);
        records.push(Record::Sample(sample));
        records.extend(ends);
        Ok(records)
    }
}

/// The time of day, to the millisecond: finer would only be noise in outputs.
fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}
