//! Where a run's records go.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::{self, Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use nix::unistd::Uid;
use rustix::fs::{OFlags, fcntl_setfl};
use trident_core::{
    catalog::Catalog,
    model::{Note, Record},
};
use trident_files::{
    caller::Caller,
    outfile::{Readers, cannot_write, empty, open_for},
};
use trident_render::{Live, wants_colour};
use trident_store::recording::{self, Recorder};

use super::{
    Options,
    journal::Journal,
    outlets::{Settings, Sinks},
    writer::Writer,
};

/// Opened before counting starts, and emptied only when there is something to write, so that a run
/// that cannot start leaves an earlier one's results alone.
pub struct Files {
    live: File,
    summary: Option<(File, PathBuf)>,
    readers: Readers,
}

impl Files {
    pub fn open(options: &Options, caller: Option<&Caller>, has_command: bool) -> Result<Self> {
        // Only a command that runs as an ordinary user is sure to hold no job of another.
        let is_own_job = has_command && (caller.is_some() || !Uid::effective().is_root());
        let readers = if is_own_job { Readers::All } else { Readers::Owner };
        if let Some(path) = &options.recording {
            recording::check_vacant(path, options.force)?;
        }
        // Before, so that no file is made in vain; and after, when no link dangles any more.
        check_apart(options)?;
        let live = match &options.log {
            Some(path) => open_for(caller, path, readers)?,
            None if has_command => io::stderr().as_fd().try_clone_to_owned()?.into(),
            None => io::stdout().as_fd().try_clone_to_owned()?.into(),
        };
        let open =
            |path: &PathBuf| open_for(caller, path, readers).map(|file| (file, path.clone()));
        let summary = options.summary.as_ref().map(open).transpose()?;
        check_apart(options)?;
        if let Some((summary, path)) = &summary {
            let (one, other) = (live.metadata()?, summary.metadata()?);
            ensure!(
                !one.is_file() || (one.dev(), one.ino()) != (other.dev(), other.ino()),
                "the live output goes to {} too; give --summary a file of its own",
                path.display()
            );
        }
        Ok(Self { live, summary, readers })
    }
}

/// Fails if another output is the recording or its journal.
fn check_apart(options: &Options) -> Result<()> {
    let Some(recording) = &options.recording else { return Ok(()) };
    let real = |path: &Path| fs::canonicalize(path).or_else(|_| path::absolute(path)).ok();
    let taken = [real(recording), real(&recording::journal(recording))];
    for other in [&options.log, &options.summary].into_iter().flatten() {
        ensure!(
            !taken.contains(&real(other)),
            "another output goes to {}; give the recording a file of its own",
            other.display()
        );
    }
    Ok(())
}

pub struct Outputs {
    live: Live,
    writer: Writer,
    pub journal: Journal,
    pub outlets: Sinks,
    /// Outlets are open, or a reload may open them.
    feeds_outlets: bool,
    quiet: bool,
    /// The live output is not on stdout or stderr, where its trouble can then be told.
    has_log: bool,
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
        let mut outlets = Sinks::new(catalog, caller.clone());
        outlets.configure(&options.outlets, &[], live.run())?;
        let feeds_outlets = may_reload || outlets.are_open();
        let live = if feeds_outlets { live.with_timelines() } else { live };
        let recorder = options
            .recording
            .clone()
            .map(|path| Recorder::start(path, options.force, caller, files.readers))
            .transpose()?;
        if let Some(path) = &options.log {
            empty(&files.live).with_context(|| cannot_write(path))?;
            // Or whoever empties it to make room would find a hole of its old length.
            fcntl_setfl(&files.live, OFlags::APPEND)?;
        }
        let (writer, journal) = (Writer::start(files.live)?, Journal::start()?);
        let (quiet, has_log, summary) = (options.quiet, options.log.is_some(), files.summary);
        Ok(Self {
            live,
            writer,
            journal,
            outlets,
            feeds_outlets,
            quiet,
            has_log,
            recorder,
            summary,
        })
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
            self.note_on_output(note);
        }
        Ok(())
    }

    /// It shows in later intervals and the summary, as what it concerns is not being written.
    fn note_on_output(&mut self, note: Note) {
        let record = Record::Note(note);
        if self.has_log {
            self.journal.push(&record);
        }
        self.live.keep(&record);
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
    pub fn finish(mut self) -> Result<()> {
        if let Some(note) = self.writer.take_left_out() {
            self.note_on_output(note);
        }
        let recorded = self.recorder.map_or(Ok(()), Recorder::finish);
        let saved = self.summary.map_or(Ok(()), |(file, path)| {
            let mut out = BufWriter::new(&file);
            let written = empty(&file)
                .and_then(|()| self.live.summary_json(&mut out))
                .and_then(|()| out.flush());
            drop(out);
            // Half a summary is no JSON.
            written.inspect_err(|_| _ = empty(&file)).with_context(|| cannot_write(&path))
        });
        let delivered = self.outlets.finish(self.live.run());
        self.journal.finish();
        let last = |out: &mut _| if self.quiet { Ok(()) } else { self.live.finish(out) };
        recorded.and(saved).and(delivered).and(self.writer.finish(last))
    }
}
