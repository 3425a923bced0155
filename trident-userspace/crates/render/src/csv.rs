//! CSV: one number in each row.

use std::io::{self, Write};

use trident_core::analysis::mpi::MpiReport;
use trident_core::analysis::{Amount, Figures, Imbalance, Report};
use trident_core::model::Value;

use super::csv_cell::{cell, io_error};
use super::paths;

pub fn header(out: &mut impl Write) -> io::Result<()> {
    out.write_all(b"time,host,job,pid,tid,name,value\n")
}

pub fn interval(report: &Report, out: &mut impl Write) -> io::Result<()> {
    write("", report, out)
}

/// The summary's names have a prefix, so that adding up all rows of one name counts nothing twice.
pub fn summary(report: &Report, out: &mut impl Write) -> io::Result<()> {
    write("total:", report, out)
}

fn write(prefix: &str, report: &Report, out: &mut impl Write) -> io::Result<()> {
    // The host's cell is empty for totals over several hosts.
    let report_host = if let [only] = report.hosts[..] { cell(&only.name) } else { String::new() };
    let mut rows = Rows {
        writer: csv::Writer::from_writer(out),
        time: report.end.to_string(),
        host: report_host.clone(),
        job: String::new(),
        task: None,
        prefix: prefix.to_owned(),
    };
    rows.number("seconds", Some(report.seconds))?;
    for note in &report.notes {
        rows.flag(&format!("note:{}", note.code), true)?;
    }
    if report.timeline.gap_count > 0 {
        rows.number("gap_seconds", Some(report.timeline.gap_seconds))?;
    }
    for marker in &report.timeline.markers {
        let unix_seconds = marker.time.as_duration().as_secs_f64();
        rows.number(&format!("marker:{}", marker.label), Some(unix_seconds))?;
    }
    for job in &report.jobs {
        rows.job = cell(&job.job.name);
        rows.times_and_values(&job.figures)?;
        rows.flag(&format!("verdict:{}", job.verdict.bottleneck.name()), true)?;
        if job.hosts.is_empty() && job.seconds.total_cmp(&report.seconds).is_ne() {
            rows.number("seconds", Some(job.seconds))?;
        }
        for (name, count) in job.overview.iter().flat_map(paths::samples) {
            rows.row(&format!("profile:{name}"), Some(Amount::Whole(count.into())))?;
        }
        if let Some(mpi) = &job.mpi {
            rows.mpi(mpi)?;
        }
        for part in &job.parts {
            rows.prefix = format!("{prefix}part:{}:", part.part.name);
            rows.number("seconds", Some(part.seconds))?;
            rows.times_and_values(&part.figures)?;
            rows.flag(&format!("verdict:{}", part.verdict.bottleneck.name()), true)?;
        }
        prefix.clone_into(&mut rows.prefix);
        for phase in &job.phases {
            (rows.time, rows.host) =
                (phase.end.to_string(), phase.host.map_or(report_host.clone(), cell));
            let name = format!("phase:{}", phase.verdict.bottleneck.name());
            rows.number(&name, Some(phase.seconds))?;
        }
        (rows.time, rows.host) = (report.end.to_string(), report_host.clone());
        if let Some(imbalance) = Imbalance::of(&job.hosts) {
            rows.number("imbalance", imbalance.max_over_mean)?;
        }
        for host in &job.hosts {
            rows.host = cell(host.name);
            rows.number("seconds", Some(host.seconds))?;
            rows.times_and_values(&host.figures)?;
        }
        for (summary, task) in job.tasks() {
            (rows.host, rows.task) = (cell(&summary.host().name), Some((task.pid, task.tid)));
            rows.flag(&format!("comm:{}", task.comm), true)?;
            rows.flag("exited", task.exited())?;
            rows.flag("bucket", task.bucket)?;
            rows.flag("estimated", task.estimated)?;
            rows.times_and_values(&summary.task(task))?;
        }
        (rows.host, rows.task) = (report_host.clone(), None);
    }
    rows.job.clear();
    rows.values(&report.node)?;
    for (host, place, figures) in &report.places {
        (rows.host, rows.prefix) = (cell(host), format!("{prefix}{place}:"));
        rows.values(figures)?;
    }
    rows.writer.flush()
}

/// A writer, and the cells that the next rows share.
struct Rows<W: Write> {
    writer: csv::Writer<W>,
    time: String,
    host: String,
    job: String,
    task: Option<(u32, u32)>,
    prefix: String,
}

impl<W: Write> Rows<W> {
    fn times_and_values(&mut self, figures: &Figures) -> io::Result<()> {
        self.number("cpu_seconds", figures.cpu_seconds)?;
        self.number("run_queue_seconds", figures.run_queue_seconds)?;
        self.number("io_wait_seconds", figures.io_wait_seconds)?;
        self.values(figures)
    }

    fn values(&mut self, figures: &Figures) -> io::Result<()> {
        for counter in &figures.counters {
            self.row(counter.name, counter.counted.ok())?;
            if counter.estimate.is_some() {
                self.row(&format!("estimate:{}", counter.name), counter.estimate)?;
            }
        }
        for gauge in &figures.gauges {
            self.number(gauge.name, gauge.level)?;
        }
        for (name, value) in &figures.metrics {
            self.number(name, value.number())?;
            if let Value::Estimated(..) = value {
                self.number(&format!("estimate:{name}"), value.number())?;
            }
        }
        Ok(())
    }

    fn mpi(&mut self, mpi: &MpiReport) -> io::Result<()> {
        for (name, amount) in mpi.figures() {
            self.row(&format!("mpi:{name}"), amount)?;
        }
        if let Some(network) = mpi.network() {
            self.number("mpi:network:bytes_per_second", Some(network.bytes_per_second))?;
            self.number("mpi:network:messages_per_second", Some(network.messages_per_second))?;
        }
        self.flag("mpi:estimated", mpi.is_estimated())?;
        mpi.notes.iter().try_for_each(|note| self.flag(&format!("mpi:note:{}", note.code), true))
    }

    fn flag(&mut self, name: &str, set: bool) -> io::Result<()> {
        if set { self.row(name, Some(Amount::Whole(1))) } else { Ok(()) }
    }

    fn number(&mut self, name: &str, value: Option<f64>) -> io::Result<()> {
        self.row(name, value.map(Amount::Scaled))
    }

    fn row(&mut self, name: &str, value: Option<Amount>) -> io::Result<()> {
        let (pid, tid) = self.task.unzip();
        let name = cell(&format!("{}{name}", self.prefix));
        let row = (&self.time, &self.host, &self.job, pid, tid, name, value);
        self.writer.serialize(row).map_err(io_error)
    }
}
