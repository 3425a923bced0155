//! Call stacks as a gzipped pprof profile.
//!
//! Protobuf merges concatenated messages into one, so each sample is written as soon as it is known.

mod locations;
mod messages;

use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use prost::Message;
use trident_core::model::Profile;
use trident_core::model::profile::Thread;
use trident_store::recording::{CallPaths, Run};

use self::locations::ProfileTables;
use self::messages::{Label, Sample, ValueType};

pub struct Pprof<W: Write> {
    out: BufWriter<GzEncoder<W>>,
    tables: ProfileTables,
    event: String,
    times: Option<(Timestamp, Timestamp)>,
    /// The sums of the samples' values, in the order of [`Self::types`], including unused types.
    totals: [u64; 5],
}

impl<W: Write> Pprof<W> {
    pub fn new(out: W) -> Self {
        let out = BufWriter::new(GzEncoder::new(out, Compression::default()));
        Self {
            out,
            tables: ProfileTables::new(),
            event: String::new(),
            times: None,
            totals: [0; 5],
        }
    }

    /// The name and unit of each value of a sample, if the event has it.
    fn types(event: &str) -> [Option<(&str, &str)>; 5] {
        [
            Some(("samples", "count")),
            Profile::measures_time(event).then_some(("cpu", "nanoseconds")),
            (!event.ends_with("-clock")).then_some((event, "count")),
            Some(("blocked", "nanoseconds")),
            Some(("run_queue", "nanoseconds")),
        ]
    }

    /// Adds a job's call stacks. All that are added must have been sampled on the same event.
    pub fn add(&mut self, run: &Run, job: &str, paths: &CallPaths) -> io::Result<()> {
        let (profile, start) = (&paths.profile, run.header.start);
        let end = run.times.map_or(start, |(_, last)| last);
        let (first, last) = self.times.unwrap_or((start, end));
        self.times = Some((first.min(start), last.max(end)));
        self.event.clone_from(&profile.event);
        if let Some(main) = profile.frames.iter().find(|frame| &*frame.name == "main") {
            self.tables.module(&main.module);
        }
        let labels: Vec<_> =
            profile.threads.iter().map(|thread| self.labels(job, thread)).collect();
        let (mut cache, types) = (vec![None; profile.paths.len()], Self::types(&profile.event));
        // Each sample's rounding error is carried to the next, so that the job's total is exact.
        let mut carry = 0.0;
        for ((path, thread), weight) in &profile.weights {
            let exact = carry + paths.cpu_seconds(weight).unwrap_or(0.0) * 1e9;
            let cpu_ns = if weight.events == 0 { 0.0 } else { exact.round() };
            carry = exact - cpu_ns;
            #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "rounded")]
            let values = [
                weight.samples,
                cpu_ns as u64,
                weight.events,
                weight.blocked_ns,
                weight.run_queue_ns,
            ];
            self.totals = std::array::from_fn(|at| self.totals[at].saturating_add(values[at]));
            let used = types.iter().zip(values).filter_map(|(kind, value)| kind.and(Some(value)));
            let sample = vec![Sample {
                location_id: self.tables.stack(profile, *path, &mut cache),
                value: used.collect(),
                label: labels[thread.0].clone(),
            }];
            let message = messages::Profile { sample, ..messages::Profile::default() };
            self.out.write_all(&message.encode_to_vec())?;
        }
        Ok(())
    }

    fn labels(&mut self, job: &str, thread: &Thread) -> Vec<Label> {
        let mut labels = Vec::new();
        for (key, text) in [("job", job), ("host", &thread.host), ("thread", &thread.comm)] {
            let (key, text) = (self.tables.text(key), self.tables.text(text));
            labels.extend((text != 0).then_some(Label { key, text, ..Label::default() }));
        }
        let [pid, tid] = [thread.pid, thread.tid].map(|id| (id != 0).then_some(id));
        for (key, number) in [("pid", pid), ("tid", tid), ("rank", thread.rank)] {
            // pprof drops a label of zero that has no unit. It shows the key in place of a missing
            // unit, so the key serves as the unit.
            let key = self.tables.text(key);
            labels.extend(number.map(|number| Label { key, text: 0, number, unit: key }));
        }
        labels
    }

    pub fn finish(self) -> io::Result<W> {
        let Self { mut out, mut tables, event, times, totals } = self;
        let types = Self::types(&event).map(|kind| {
            kind.map(|(name, unit)| ValueType { name: tables.text(name), unit: tables.text(unit) })
        });
        // The default sample type is CPU time, or else the event.
        let default = if types[1].is_some() { 1 } else { 2 };
        let (start, end) = times.unwrap_or_default();
        let message = messages::Profile {
            sample_type: types.into_iter().flatten().collect(),
            default_sample_type: types[default].map_or(0, |kind| kind.name),
            period_type: types[default],
            period: totals[default] / totals[0].max(1),
            time_nanos: start.as_nanosecond().try_into().unwrap_or(0),
            duration_nanos: end.duration_since(start).as_nanos().try_into().unwrap_or(0),
            ..tables.into_message()
        };
        out.write_all(&message.encode_to_vec())?;
        out.into_inner()?.finish()
    }
}
