//! The table for people: a short block for each interval, and a fuller one for the summary.

mod batch;
mod comparison;
mod deeper;
mod hosts;
mod job;
mod lines;
mod mpi;
mod node;
pub mod page;
mod places;
mod scaling;
mod tasks;
#[cfg(test)]
mod tests;
mod topdown;
mod user_metrics;
mod verdict;
mod view;

use std::io::{self, Write};
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use trident_core::analysis::{Accumulator, Report, Timeline, units};
use trident_core::model::{Host, NoteCode, Record};

pub use self::comparison::{describe as describe_check, write as comparison};
use self::page::Page;
pub use self::view::view;

/// How much a block says.
#[derive(Clone, Copy, PartialEq)]
enum Detail {
    Interval,
    Summary,
}

pub struct Table {
    colour: bool,
    zone: TimeZone,
    interval: Duration,
    notes_shown: usize,
    estimates_explained: bool,
    sampled: bool,
    /// The text of a first interval that was cut short. It is written only if another interval
    /// follows, because otherwise the summary says the same.
    held: String,
}

impl Table {
    pub fn new(colour: bool, zone: TimeZone) -> Self {
        Self {
            colour,
            zone,
            interval: Duration::ZERO,
            notes_shown: 0,
            estimates_explained: false,
            sampled: false,
            held: String::new(),
        }
    }

    /// Writes the lines for `record`, which must already have been pushed to `run`.
    pub fn push(
        &mut self,
        record: &Record,
        run: &Accumulator,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let mut page = Page::new(self.colour);
        match record {
            Record::Header(header) => {
                self.interval = header.interval;
                title(&mut page, &header.host);
            }
            Record::Sample(sample) => {
                out.write_all(std::mem::take(&mut self.held).as_bytes())?;
                let interval = run.interval();
                let jobs = interval.job_count();
                let busiest = interval.busiest(batch::max_listed(Detail::Interval));
                self.block(&mut page, &busiest, jobs, Detail::Interval);
                if page.has_estimates() && !self.estimates_explained {
                    self.estimates_explained = true;
                    page.aside("~ marks an estimate.");
                }
                // The margin is for a timer that started a little before the counting.
                if !self.sampled && sample.length < self.interval.mul_f64(0.98) {
                    self.held = page.take();
                }
                self.sampled = true;
            }
            _ => {}
        }
        for note in &run.notes()[self.notes_shown..] {
            page.note(&note.text);
        }
        self.notes_shown = run.notes().len();
        out.write_all(page.take().as_bytes())
    }

    /// Writes a summary with the title and notes that live output would have written before it.
    pub fn report(&self, report: &Report, out: &mut impl Write) -> io::Result<()> {
        let mut page = Page::new(self.colour);
        match report.hosts[..] {
            [host] => title(&mut page, host),
            _ => page.heading(&format!("trident-bpf on {} hosts", report.hosts.len())),
        }
        report.notes.iter().for_each(|note| page.note(&note.text));
        out.write_all(page.take().as_bytes())?;
        self.summary(report, out)
    }

    pub fn summary(&self, report: &Report, out: &mut impl Write) -> io::Result<()> {
        let mut page = Page::new(self.colour);
        self.block(&mut page, report, report.jobs.len(), Detail::Summary);
        if page.has_estimates() || report.cost.is_some() {
            page.blank();
        }
        if page.has_estimates()
            && report.notes.iter().any(|note| note.code == NoteCode::PrintedMetrics)
        {
            page.aside("~ marks an estimate, or a figure that another tool derived.");
        } else if page.has_estimates() {
            page.aside("~ marks an estimate, made from a part of the time or of the switches.");
        }
        if let Some(cost) = report.cost {
            page.aside(&format!(
                "Measuring took {} of CPU time and {:.1} MiB of memory.",
                units::seconds(cost.cpu.as_secs_f64()),
                (cost.resident_bytes + cost.map_bytes) as f64 / f64::from(1 << 20),
            ));
        }
        out.write_all(page.take().as_bytes())
    }

    /// `jobs` is the number of all jobs. If there are many, `report` may hold only the busiest.
    fn block(&self, page: &mut Page, report: &Report, jobs: usize, detail: Detail) {
        // The note that there is no PMU explains every missing metric, so no line repeats it.
        let explain = detail == Detail::Summary
            && !report.notes.iter().any(|note| note.code == NoteCode::NoPmu);
        let when = |seconds, end: Timestamp| {
            let end = end.to_zoned(self.zone.clone());
            format!("{} ending {}", units::seconds(seconds), end.strftime("%F %T"))
        };
        let as_list = batch::needs_list(report, jobs, detail);
        if as_list {
            batch::list(page, report, jobs, &when(report.seconds, report.end), detail);
        }
        for job in report.jobs.iter().filter(|_| !as_list) {
            let when = when(job.seconds, job.end);
            page.blank();
            match detail {
                Detail::Interval => page.rule('─', &job.job.name, &when),
                Detail::Summary => page.rule('═', &format!("Summary of {}", job.job.name), &when),
            }
            batch::identity(page, job, detail);
            verdict::write(page, job, detail, &self.zone);
            if let Some(overview) = &job.overview {
                places::write(page, overview);
            }
            if let Some(mpi) = &job.mpi {
                mpi::write(page, mpi, report.presentation);
            }
            job::write(page, report, job, detail, explain);
            user_metrics::write(page, report, &job.figures, detail);
            batch::parts(page, job, detail);
            hosts::write(page, &job.hosts);
            tasks::write(page, report, job, detail);
        }
        node::write(page, report, detail, explain);
        user_metrics::write(page, report, &report.node, detail);
        self.timeline(page, &report.timeline);
    }

    fn timeline(&self, page: &mut Page, timeline: &Timeline) {
        const SHOWN: usize = 10;
        let local = |time: Timestamp| time.to_zoned(self.zone.clone()).strftime("%F %T");
        let gaps = timeline.gaps.iter().map(|gap| {
            let length = units::seconds(gap.end.duration_since(gap.start).as_secs_f64());
            format!("{}  {length} not measured: {}", local(gap.start), gap.reason)
        });
        let markers = timeline.markers.iter().map(|at| format!("{}  {}", local(at.time), at.label));
        let lists: [(_, Vec<_>, _); 2] = [
            ("Gaps", gaps.take(SHOWN).collect(), timeline.gap_count),
            ("Markers", markers.take(SHOWN).collect(), timeline.marker_count),
        ];
        for (mut label, lines, count) in lists {
            for line in &lines {
                page.sentence(std::mem::take(&mut label), line);
            }
            if count > lines.len() as u64 {
                page.sentence("", &format!("and {} more", count - lines.len() as u64));
            }
        }
    }
}

fn title(page: &mut Page, host: &Host) {
    let cpus = match host.cpus {
        0 => String::new(),
        1 => "1 CPU".to_owned(),
        count => format!("{count} CPUs"),
    };
    // An import may know neither the host's name, nor its processor, nor its number of CPUs.
    let name = if host.name.is_empty() { "an unnamed host" } else { &host.name };
    page.heading(&match format!("{}, {cpus}", host.cpu).trim_matches([',', ' ']) {
        "" => format!("trident-bpf on {name}"),
        processor => format!("trident-bpf on {name} ({processor})"),
    });
}
