//! The live output in the chosen format, and the JSON file of `--summary`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::fs::{OFlags, fcntl_setfl};
use trident_core::analysis::Accumulator;
use trident_core::model::{LiveJobs, Note, Record};
use trident_files::outfile::{cannot_write, empty};
use trident_render::{Format, Live, wants_colour};

use super::text_writer::TextWriter;
use super::{Needs, Setup, Sink};

struct LiveOutput {
    /// `None` under `--quiet`.
    renderer: Option<Live>,
    /// The text of the present interval.
    text: Vec<u8>,
    writer: TextWriter,
}

pub(super) fn open(setup: &mut Setup) -> Result<Option<Box<dyn Sink>>> {
    let (options, file) = (setup.options, setup.files.live.try_clone()?);
    if let Some(path) = &options.log {
        empty(&file).with_context(|| cannot_write(path))?;
        // Otherwise, whoever empties the log to make room would find a hole of its old length.
        fcntl_setfl(&file, OFlags::APPEND)?;
    }
    let renderer = (!options.quiet).then(|| Live::new(options.format, wants_colour(&file)));
    let writer = TextWriter::start(file, setup.wakeup.clone())?;
    Ok(Some(Box::new(LiveOutput { renderer, text: Vec::new(), writer })))
}

impl Sink for LiveOutput {
    fn needs(&self) -> Needs {
        if self.renderer.is_some() { Needs::Totals } else { Needs::Nothing }
    }

    fn is_wanted(&self) -> bool {
        !self.writer.is_closed()
    }

    fn observe(&mut self, record: &Record, run: &Accumulator) -> Result<()> {
        let Some(renderer) = &mut self.renderer else { return Ok(()) };
        Ok(renderer.push(record, run, &mut self.text)?)
    }

    fn commit(&mut self, _: Vec<Record>, _: &LiveJobs) -> Vec<Note> {
        let text = std::mem::take(&mut self.text);
        if text.is_empty() { Vec::new() } else { self.writer.send(&text).into_iter().collect() }
    }

    fn last_note(&mut self) -> Option<Note> {
        self.writer.take_dropped()
    }

    fn finish(mut self: Box<Self>, run: &Accumulator) -> Result<()> {
        self.renderer.iter().try_for_each(|renderer| renderer.finish(run, &mut self.text))?;
        self.writer.finish(self.text)
    }
}

struct SummaryFile(File, PathBuf);

#[expect(clippy::unnecessary_wraps, reason = "every sink is opened alike")]
pub(super) fn open_summary_file(setup: &mut Setup) -> Result<Option<Box<dyn Sink>>> {
    Ok(setup.files.summary.take().map(|(file, path)| Box::new(SummaryFile(file, path)) as _))
}

impl Sink for SummaryFile {
    fn needs(&self) -> Needs {
        Needs::Totals
    }

    fn is_wanted(&self) -> bool {
        true
    }

    fn finish(self: Box<Self>, run: &Accumulator) -> Result<()> {
        let Self(file, path) = *self;
        let mut out = BufWriter::new(&file);
        let written = empty(&file)
            .and_then(|()| Live::new(Format::Json, false).finish(run, &mut out))
            .and_then(|()| out.flush());
        drop(out);
        // Half a summary is not JSON, so an empty file is better.
        written.inspect_err(|_| _ = empty(&file)).with_context(|| cannot_write(&path))
    }
}
