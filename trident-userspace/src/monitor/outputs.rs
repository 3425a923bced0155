//! Where a run's records go.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};

use super::{
    Options,
    journal::Journal,
    outlets::{Outlets, Settings},
    writer::Writer,
};
use crate::{
    catalog::Catalog,
    host::caller::{Caller, empty, open_for},
    model::Record,
    output::{Live, wants_colour},
    store::{self, Recorder},
};

/// Opened before counting starts, and emptied only when there is something to write, so that a run
/// that cannot start leaves an earlier one's results alone.
pub struct Files {
    live: File,
    summary: Option<(File, PathBuf)>,
}

impl Files {
    pub fn open(options: &Options, caller: Option<&Caller>, has_command: bool) -> Result<Self> {
        if let Some(path) = &options.recording {
            store::check_vacant(path, options.force)?;
            let others = [&options.log, &options.summary];
            ensure!(!others.contains(&&options.recording), "give the recording a file of its own");
        }
        let live = match &options.log {
            Some(path) => open_for(caller, path)?,
            None if has_command => io::stderr().as_fd().try_clone_to_owned()?.into(),
            None => io::stdout().as_fd().try_clone_to_owned()?.into(),
        };
        let Some(path) = &options.summary else { return Ok(Self { live, summary: None }) };
        let summary = open_for(caller, path)?;
        let (one, other) = (live.metadata()?, summary.metadata()?);
        ensure!(
            !one.is_file() || (one.dev(), one.ino()) != (other.dev(), other.ino()),
            "the live output goes to {} too; give --summary a file of its own",
            path.display()
        );
        Ok(Self { live, summary: Some((summary, path.clone())) })
    }
}

pub struct Outputs {
    live: Live,
    writer: Writer,
    pub journal: Journal,
    pub outlets: Outlets,
    /// Outlets are open, or a reload may open them.
    feeds_outlets: bool,
    quiet: bool,
    recorder: Option<Recorder>,
    summary: Option<(File, PathBuf)>,
}

impl Outputs {
    pub fn start(
        files: Files,
        options: &Options,
        may_reload: bool,
        catalog: Arc<Catalog>,
        caller: Option<Caller>,
    ) -> Result<Self> {
        let colour = wants_colour(&files.live);
        let live = Live::new(options.format, options.per, colour, catalog.clone());
        let mut outlets = Outlets::new(catalog, caller.clone());
        outlets.configure(&options.outlets, &[], live.run())?;
        let feeds_outlets = may_reload || outlets.are_open();
        let live = if feeds_outlets { live.with_timelines() } else { live };
        let recorder = options
            .recording
            .clone()
            .map(|path| Recorder::start(path, options.force, caller))
            .transpose()?;
        if options.log.is_some() {
            empty(&files.live)?;
        }
        let (writer, journal) = (Writer::start(files.live)?, Journal::start()?);
        let (quiet, summary) = (options.quiet, files.summary);
        Ok(Self { live, writer, journal, outlets, feeds_outlets, quiet, recorder, summary })
    }

    /// `present` is the header, and who is there now. After a failure nothing has changed.
    pub fn configure(&mut self, settings: &Settings, present: &[Record]) -> Result<()> {
        self.outlets.configure(settings, present, self.live.run())
    }

    /// Call when the outlets [are asked](Outlets::are_asked).
    pub fn answer(&mut self) {
        self.outlets.answer(self.live.run());
    }

    pub fn emit(&mut self, records: Vec<Record>) -> Result<()> {
        let mut text = Vec::with_capacity(if self.quiet { 0 } else { 1 << 14 });
        records.iter().try_for_each(|record| self.show(record, &mut text))?;
        if let Some(note) = self.recorder.as_mut().and_then(|recorder| recorder.send(records)) {
            self.show(&Record::Note(note), &mut text)?;
        }
        if !text.is_empty()
            && let Some(note) = self.writer.send(&text)
        {
            // It reaches the summary; the reader that it concerns is not listening.
            self.live.push(&Record::Note(note), &mut io::sink())?;
        }
        Ok(())
    }

    fn show(&mut self, record: &Record, text: &mut Vec<u8>) -> io::Result<()> {
        if self.quiet {
            self.journal.push(record);
            if self.summary.is_some() || self.feeds_outlets {
                self.live.keep(record);
            }
        } else {
            self.live.push(record, text)?;
        }
        let mut notes = self.outlets.push(record, self.live.run()).into_iter();
        notes.try_for_each(|note| self.show(&Record::Note(note), text))
    }

    /// Returns once the live output is closed, unless a file still wants the whole run.
    pub async fn are_unwanted(&self) {
        if self.summary.is_some() || self.recorder.is_some() || self.outlets.are_open() {
            std::future::pending::<()>().await;
        }
        self.writer.closed().await;
    }

    /// Writes the summaries, and waits for whoever reads them.
    pub fn finish(self) -> Result<()> {
        let recorded = self.recorder.map_or(Ok(()), Recorder::finish);
        let saved = self.summary.map_or(Ok(()), |(file, path)| {
            let mut out = BufWriter::new(&file);
            let written = empty(&file)
                .and_then(|()| self.live.summary_json(&mut out))
                .and_then(|()| out.flush());
            written.with_context(|| format!("cannot write {}", path.display()))
        });
        let delivered = self.outlets.finish(self.live.run());
        self.journal.finish();
        let last = |out: &mut _| if self.quiet { Ok(()) } else { self.live.finish(out) };
        recorded.and(saved).and(delivered).and(self.writer.finish(last))
    }
}
