//! Maps the columns of the log to events, under the names in Intel's event lists.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use trident_core::model::{Group, JobId, Place, Reading, Sample, Series};

use crate::import::{decimal, numbers};

/// A column, and its event without and with SMT.
const CORE: [(&str, [&str; 2]); 6] = [
    ("INST", ["INST_RETIRED.ANY"; 2]),
    ("CYC", ["CPU_CLK_UNHALTED.THREAD", "CPU_CLK_UNHALTED.THREAD_ANY"]),
    ("IDQ_UOPS_NOT_DELV_CORE", ["IDQ_UOPS_NOT_DELIVERED.CORE"; 2]),
    ("UOPS_ISSUED", ["UOPS_ISSUED.ANY"; 2]),
    ("UOPS_RETIRED", ["UOPS_RETIRED.RETIRE_SLOTS"; 2]),
    ("INT_MISC_RECOVERY_CYCLES", ["INT_MISC.RECOVERY_CYCLES", "INT_MISC.RECOVERY_CYCLES_ANY"]),
];

const MEMORY: [(&str, &str); 4] = [
    ("READ_CNT", "UNC_M_CAS_COUNT.RD"),
    ("WRITE_CNT", "UNC_M_CAS_COUNT.WR"),
    ("PAGE_ACT_CNT", "UNC_M_ACT_COUNT"),
    ("PRE_CNT.PAGE_MISS", "UNC_M_PRE_COUNT.PAGE_MISS"),
];

/// The columns after a disk's name: the series, its unit, and the power of ten that converts to it.
const DISK: [(&str, &str, u32); 5] = [
    ("read-operations", "", 0),
    ("read-bytes", "bytes", 3),
    ("write-operations", "", 0),
    ("write-bytes", "bytes", 3),
    ("busy-time", "ns", 6),
];

const MAX_COLUMNS: usize = 4096;

pub const JOB: JobId = JobId(0);

pub struct Columns {
    pub core: Arc<Group>,
    pub memory: Arc<Group>,
    pub disk: Arc<Group>,
    /// For each series of `core`, its column on each socket.
    sockets: Vec<Vec<usize>>,
    /// For each channel, the column of each series of `memory`.
    channels: BTreeMap<String, Vec<usize>>,
    /// The columns that name a disk.
    disks: Vec<usize>,
    /// Headings that the tool does not write, such as that of a column that somebody added.
    pub unknown: Vec<String>,
    width: usize,
}

impl Columns {
    pub fn of(header: &[&str], smt: bool) -> Result<Self> {
        ensure!(header.len() <= MAX_COLUMNS, "the limit is {MAX_COLUMNS} columns");
        let mut core = indexmap::IndexMap::<String, Vec<usize>>::new();
        let mut channels = BTreeMap::<String, BTreeMap<usize, usize>>::new();
        let mut disks: Vec<usize> = Vec::new();
        let mut unknown = Vec::new();
        for (at, cell) in header.iter().enumerate().skip(2) {
            let cell = cell.to_ascii_uppercase();
            if cell.is_empty() || disks.last().is_some_and(|disk| at <= disk + DISK.len()) {
                continue;
            }
            if cell.starts_with("DEVICE") {
                disks.push(at);
                continue;
            }
            let of_socket = cell.split_once(' ').filter(|(first, _)| first.starts_with('S'));
            let (socket, name) = of_socket.unwrap_or(("", &cell));
            let name = name.replace(' ', "_");
            let channel = name.strip_prefix('C').and_then(|rest| rest.split_once('_'));
            if let Some((_, events)) = CORE.iter().find(|(column, _)| *column == name) {
                core.entry(events[usize::from(smt)].to_owned()).or_default().push(at);
            } else if let Some(port) = name.strip_prefix("UOPS_EXEC_P") {
                core.entry(format!("UOPS_EXECUTED_PORT.PORT_{port}")).or_default().push(at);
            } else if let Some((channel, what)) = channel
                && let Some(series) = MEMORY.iter().position(|(column, _)| *column == what)
            {
                let socket = socket.strip_prefix('S').map(|n| format!("{n}.")).unwrap_or_default();
                channels.entry(format!("{socket}{channel}")).or_default().insert(series, at);
            } else {
                unknown.push(format!("{cell:.40}"));
            }
        }
        let counted: Vec<_> = channels.values().take(1).flat_map(BTreeMap::keys).copied().collect();
        ensure!(
            channels.values().all(|channel| channel.keys().eq(&counted)),
            "the memory channels do not all have the same columns"
        );
        let group = |pmu: &str, series| Arc::new(Group { pmu: pmu.to_owned(), number: 0, series });
        let disk =
            DISK.map(|(name, unit, _)| Series { unit: unit.to_owned(), ..Series::counter(name) });
        ensure!(!(core.is_empty() && channels.is_empty()), "the header names no counter");
        let named = header.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        let memory = counted.iter().map(|at| Series::counter(MEMORY[*at].1));
        let channels = channels.into_iter().map(|(name, at)| (name, at.into_values().collect()));
        Ok(Self {
            width: named.max(disks.last().map_or(0, |at| at + DISK.len() + 1)),
            unknown,
            core: group("cpu", core.keys().map(Series::counter).collect()),
            memory: group("uncore_imc", memory.collect()),
            disk: group("disk", disk.into()),
            sockets: core.into_values().collect(),
            channels: channels.collect(),
            disks,
        })
    }

    /// Adds the readings of one row. A disk's cells, from another program, may be empty.
    pub fn fill(&self, row: &[&str], sample: &mut Sample) -> Result<()> {
        let span_ns = u64::try_from(sample.length.as_nanos())?;
        let reading = |group: &Arc<Group>, values| Reading {
            group: group.clone(),
            span_ns,
            counted_ns: span_ns,
            values,
        };
        let number = |at: usize, places| {
            let cell = row.get(at).with_context(|| {
                format!("the line ends after {} cells; if it was cut short, remove it", row.len())
            })?;
            // Counts are integers, so a mark before three digits separates thousands. A disk's
            // kilobytes may have three decimals.
            let mark = match (places, cell.contains('.')) {
                (0, true) => Some(','),
                (0, false) | (_, true) => Some('.'),
                (_, false) => None,
            };
            let plain = numbers::plain(cell, mark).with_context(|| numbers::ambiguity(cell))?;
            decimal::scaled(&plain, places)
                .with_context(|| format!("cell {}, \"{cell:.40}\", is not a number", at + 1))
        };
        ensure!(
            row.iter().skip(self.width).all(|cell| cell.is_empty()),
            "the line has more cells than the header"
        );
        let sum = |columns: &Vec<usize>| {
            columns.iter().try_fold(0_i64, |sum, at| Ok(sum.saturating_add(number(*at, 0)?)))
        };
        let core = self.sockets.iter().map(sum).collect::<Result<_>>()?;
        sample.jobs.push((JOB, vec![reading(&self.core, core)]));
        let device =
            |kind: &str, name: &str| Place::Device { kind: kind.to_owned(), name: name.to_owned() };
        for (name, columns) in &self.channels {
            let values = columns.iter().map(|at| number(*at, 0)).collect::<Result<_>>()?;
            sample.node.push((device("memory-channel", name), vec![reading(&self.memory, values)]));
        }
        for &at in &self.disks {
            if row.iter().skip(at).take(DISK.len() + 1).any(|cell| !cell.is_empty()) {
                let values =
                    DISK.iter().zip(at + 1..).map(|((.., places), at)| number(at, *places));
                let readings = vec![reading(&self.disk, values.collect::<Result<_>>()?)];
                sample.node.push((device("disk", row[at]), readings));
            }
        }
        Ok(())
    }
}
