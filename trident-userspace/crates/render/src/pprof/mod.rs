//! Call paths as a gzipped pprof profile.
//!
//! Protobuf reads messages that follow each other as one, so samples are written as they come.

mod messages;
mod places;

use std::io::{self, BufWriter, Write};

use flate2::{Compression, write::GzEncoder};
use jiff::Timestamp;
use prost::Message;
use trident_core::model::{Profile, profile::Thread};
use trident_store::recording::{CallPaths, Run};

use self::{
    messages::{Label, Sample, ValueType},
    places::Places,
};

pub struct Pprof<W: Write> {
    out: BufWriter<GzEncoder<W>>,
    places: Places,
    event: String,
    times: Option<(Timestamp, Timestamp)>,
    /// Of all samples so far, by the order of [`Self::types`], unused ones included.
    totals: [u64; 5],
}

impl<W: Write> Pprof<W> {
    pub fn new(out: W) -> Self {
        let out = BufWriter::new(GzEncoder::new(out, Compression::default()));
        Self { out, places: Places::new(), event: String::new(), times: None, totals: [0; 5] }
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

    /// All must be of one event.
    pub fn add(&mut self, run: &Run, job: &str, paths: &CallPaths) -> io::Result<()> {
        let (profile, start) = (&paths.profile, run.header.start);
        let end = run.times.map_or(start, |(_, last)| last);
        let (first, last) = self.times.unwrap_or((start, end));
        self.times = Some((first.min(start), last.max(end)));
        self.event.clone_from(&profile.event);
        if let Some(main) = profile.frames.iter().find(|frame| &*frame.name == "main") {
            self.places.module(&main.module);
        }
        let labels: Vec<_> = profile.threads.iter().map(|own| self.labels(job, own)).collect();
        let (mut known, types) = (vec![None; profile.paths.len()], Self::types(&profile.event));
        // What rounding takes from one sample goes to the next, so the job's total is exact.
        let mut owed = 0.0;
        for ((path, thread), weight) in &profile.weights {
            let exact = owed + paths.cpu_seconds(weight).unwrap_or(0.0) * 1e9;
            let cpu_ns = if weight.events == 0 { 0.0 } else { exact.round() };
            owed = exact - cpu_ns;
            #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "rounded")]
            let values = [
                weight.samples,
                cpu_ns as u64,
                weight.events,
                weight.blocked_ns,
                weight.run_queue_ns,
            ];
            self.totals = std::array::from_fn(|at| self.totals[at].saturating_add(values[at]));
            let sample = vec![Sample {
                location_id: self.places.stack(profile, *path, &mut known),
                value: types
                    .iter()
                    .zip(values)
                    .filter_map(|(has, own)| has.and(Some(own)))
                    .collect(),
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
            let (key, text) = (self.places.text(key), self.places.text(text));
            labels.extend((text != 0).then_some(Label { key, text, ..Label::default() }));
        }
        let [pid, tid] = [thread.pid, thread.tid].map(|id| (id != 0).then_some(id));
        for (key, number) in [("pid", pid), ("tid", tid), ("rank", thread.rank)] {
            // pprof drops a zero that has no unit, and takes the key for one that is missing.
            let key = self.places.text(key);
            labels.extend(number.map(|number| Label { key, text: 0, number, unit: key }));
        }
        labels
    }

    pub fn finish(self) -> io::Result<W> {
        let Self { mut out, mut places, event, times, totals } = self;
        let types = Self::types(&event).map(|own| {
            own.map(|(name, unit)| ValueType { name: places.text(name), unit: places.text(unit) })
        });
        // CPU time, or else the event.
        let usual = if types[1].is_some() { 1 } else { 2 };
        let (start, end) = times.unwrap_or_default();
        let message = messages::Profile {
            sample_type: types.into_iter().flatten().collect(),
            default_sample_type: types[usual].map_or(0, |own| own.name),
            period_type: types[usual],
            period: totals[usual] / totals[0].max(1),
            time_nanos: start.as_nanosecond().try_into().unwrap_or(0),
            duration_nanos: end.duration_since(start).as_nanos().try_into().unwrap_or(0),
            ..places.into_tables()
        };
        out.write_all(&message.encode_to_vec())?;
        out.into_inner()?.finish()
    }
}
