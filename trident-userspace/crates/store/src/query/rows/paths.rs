//! The rows of `call_paths`, `path_frames` and `path_counters`.

use std::slice;

use anyhow::Result;
use trident_core::model::Job;
use trident_core::model::profile::{Frame, FrameKind, PathId};

use super::{Cell, Rows, Table};
use crate::recording::CallPaths;

impl Rows<'_> {
    pub(super) fn call_paths(&mut self, job: &Job, paths: &CallPaths) -> Result<()> {
        let (run, source, profile) = (self.run, self.source, &paths.profile);
        let owner =
            [self.id(job.id.0).into(), Cell::Text(&run.header.host.name), Cell::Text(&job.name)];
        let labels: Vec<_> = profile.frames.iter().map(Frame::label).collect();
        let upwards = |end: PathId| {
            std::iter::successors(Some(end), |path| profile.paths[path.0].parent)
                .map(|path| profile.paths[path.0].frame.0)
                .map(|frame| (&profile.frames[frame], &*labels[frame]))
        };
        let mut whole: Vec<bool> = Vec::with_capacity(profile.paths.len());
        for path in &profile.paths {
            let is_known = profile.frames[path.frame.0].kind != FrameKind::Mark;
            whole.push(path.parent.map_or(is_known, |parent| whole[parent.0]));
        }
        let mut lacks_frames = vec![source.wants(&[Table::PathFrames]); profile.paths.len()];

        for ((path, thread), weight) in &profile.weights {
            let (id, thread) = (self.id(paths.path_ids[path.0]).into(), &profile.threads[thread.0]);
            let end = place(&profile.frames[profile.paths[path.0].frame.0]);
            let task = [thread.pid.into(), thread.tid.into()];
            let text = (source.path_texts && source.wants(&[Table::CallPaths])).then(|| {
                let mut labels: Vec<_> = upwards(*path).map(|(_, label)| label).collect();
                labels.reverse();
                labels.join(";")
            });
            let names = [Cell::Text(&thread.comm), thread.rank.into(), id, text.as_ref().into()];
            let amounts = [
                whole[path.0].into(),
                Cell::Text(&profile.event),
                weight.samples.cast_signed().into(),
                weight.events.cast_signed().into(),
                paths.cpu_seconds(weight).into(),
                Cell::seconds(weight.blocked_ns),
                Cell::seconds(weight.run_queue_ns),
            ];
            self.put(Table::CallPaths, &[&owner[..], &task, &names, &end, &amounts].concat())?;
            for reading in &weight.readings {
                let owner = [&[id][..], &owner, &task, &[end[0], Cell::seconds(reading.span_ns)]];
                self.counters(Table::PathCounters, &owner.concat(), slice::from_ref(reading))?;
            }
            if std::mem::take(&mut lacks_frames[path.0]) {
                for (distance, (frame, label)) in (0_i64..).zip(upwards(*path)) {
                    let step = [distance.into(), frame.kind.name().into(), label.into()];
                    let row = [&[id], &owner[..2], &step, &place(frame)].concat();
                    self.put(Table::PathFrames, &row)?;
                }
            }
        }
        Ok(())
    }
}

/// The cells `function`, `file`, `line` and `module`.
fn place(Frame { name, file, line, module, .. }: &Frame) -> [Cell<'_>; 4] {
    let [file, module] = [file, module].map(|text| (!text.is_empty()).then_some(text).into());
    [Cell::Text(name), file, (*line != 0).then_some(*line).into(), module]
}
