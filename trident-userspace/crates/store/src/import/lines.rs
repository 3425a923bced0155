//! Reads a file as numbered lines, any number of times and in constant memory.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs::WINDOWS_1252;
use encoding_rs_io::DecodeReaderBytes;
use jiff::Timestamp;

use super::cells;
use super::rank_labels::RankFilter;

const MAX_LINE_BYTES: usize = 1 << 20;
/// How many bytes at the end of a file are searched for its last line that is not blank.
const TAIL: u64 = 1 << 16;

pub struct Lines<'a> {
    name: String,
    pub(super) stem: String,
    pub(super) modified: Timestamp,
    size: u64,
    /// Where the blank lines at the end start.
    content_size: u64,
    /// If set, rank labels are removed, and the lines of other ranks read as empty.
    pub(super) ranks: Option<RankFilter>,
    reader: BufReader<File>,
    text: String,
    number: u64,
    position: u64,
    ended: bool,
    progress: &'a dyn Fn(u64, u64),
}

impl<'a> Lines<'a> {
    /// `-` is stdin. `progress` is told the position and the size, in bytes.
    pub fn open(path: &Path, progress: &'a dyn Fn(u64, u64)) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "stdin".to_owned() } else { path.display().to_string() };
        let open = || -> Result<_> {
            let mut file = if is_stdin { spool(io::stdin().lock())? } else { File::open(path)? };
            if !file.metadata()?.is_file() {
                file = spool(file)?;
            }
            let modified = Timestamp::try_from(file.metadata()?.modified()?)?;
            let file = as_utf8_with_line_feeds(file)?;
            let size = file.metadata()?.len();
            Ok((size, content_size(&file, size)?, file, modified))
        };
        let (size, content_size, file, modified) =
            open().with_context(|| format!("cannot read {name}"))?;
        ensure!(size > 0, "{name} is empty");
        let stem = Path::new(&name).file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self {
            name,
            stem,
            modified,
            size,
            content_size,
            ranks: None,
            reader: BufReader::with_capacity(1 << 16, file),
            text: String::new(),
            number: 0,
            position: 0,
            ended: true,
            progress,
        })
    }

    /// Moves to the next line; false at the end of the file.
    pub fn advance(&mut self) -> Result<bool> {
        let mut bytes = std::mem::take(&mut self.text).into_bytes();
        bytes.clear();
        // Stop at the original size, so that every pass over a growing file reads the same lines.
        let limit = (self.size - self.position).min(MAX_LINE_BYTES as u64 + 1);
        let length = (&mut self.reader)
            .take(limit)
            .read_until(b'\n', &mut bytes)
            .with_context(|| format!("cannot read {}", self.name))?;
        if length == 0 {
            return Ok(false);
        }
        self.number += 1;
        self.position += length as u64;
        if self.number % 4096 == 1 {
            (self.progress)(self.position, self.size);
        }
        if memchr::memchr(0, &bytes).is_some() {
            return Err(self.error(NOT_TEXT));
        }
        if length > MAX_LINE_BYTES {
            return Err(self.error("the line is longer than 1 MiB, which is the limit"));
        }
        self.ended = bytes.ends_with(b"\n");
        // Windows saves "ANSI" text in this encoding, in which every byte is valid.
        self.text = String::from_utf8(bytes).unwrap_or_else(|error| {
            WINDOWS_1252.decode_without_bom_handling(error.as_bytes()).0.into_owned()
        });
        // Web pages and mail keep columns aligned with non-breaking spaces.
        if !self.text.is_ascii() {
            self.text = self.text.replace('\u{a0}', " ");
        }
        if let Some(ranks) = self.ranks {
            self.text = ranks.keep(self.text()).map_err(|error| self.error(error))?;
        }
        Ok(true)
    }

    /// The current line, without its end or a byte-order mark.
    pub fn text(&self) -> &str {
        self.text.trim_start_matches('\u{feff}').trim_end_matches(['\n', '\r'])
    }

    /// The current line's number, counting from 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// False for a last line that has no line end, and so may have been cut short.
    pub fn is_whole(&self) -> bool {
        self.ended
    }

    /// Whether only blank lines follow.
    pub fn is_last(&self) -> bool {
        self.position >= self.content_size
    }

    /// Goes back to before the first line.
    pub fn rewind(&mut self) -> Result<()> {
        (self.number, self.position) = (0, 0);
        self.reader.rewind().with_context(|| format!("cannot read {}", self.name))
    }

    /// Whether any of the first `count` lines passes `test`. Rewinds before and after.
    pub(super) fn any_of_first(&mut self, count: u64, test: impl Fn(&str) -> bool) -> Result<bool> {
        let mut found = false;
        self.rewind()?;
        while !found && self.number < count && self.advance()? {
            found = test(self.text());
        }
        self.rewind().map(|()| found)
    }

    /// An error that names the file and the current line.
    pub fn error(&self, why: impl Display) -> anyhow::Error {
        anyhow!("{}:{}: {why:#}", self.name, self.number)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Uses the whole path without its extension as the stem, if two files share a name.
    pub fn qualify_stem(&mut self) {
        self.stem = Path::new(&self.name).with_extension("").to_string_lossy().into_owned();
    }
}

const NOT_TEXT: &str = "this is not UTF-8 text; unpack it if it is compressed, or save it as CSV \
                        if it is a spreadsheet";

fn content_size(file: &File, size: u64) -> Result<u64> {
    let mut tail = vec![0; usize::try_from(size.min(TAIL))?];
    file.read_exact_at(&mut tail, size.saturating_sub(TAIL))?;
    let lines = tail.split_inclusive(|byte| *byte == b'\n').rev();
    let blank = lines.take_while(|line| cells::is_blank(&String::from_utf8_lossy(line)));
    Ok(size - blank.map(|line| line.len() as u64).sum::<u64>())
}

fn is_utf16(start: &[u8]) -> bool {
    matches!(start, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
}

/// The file itself, or a converted copy if it is UTF-16 (as PowerShell's `>` writes) or ends its
/// lines with carriage returns alone.
fn as_utf8_with_line_feeds(mut file: File) -> Result<File> {
    let mut start = Vec::new();
    (&file).take(MAX_LINE_BYTES as u64).read_to_end(&mut start)?;
    file.rewind()?;
    if is_utf16(&start) {
        return spool(DecodeReaderBytes::new(file));
    } else if start.contains(&b'\n') || !start.contains(&b'\r') {
        return Ok(file);
    }
    let mut copy = io::BufWriter::new(tempfile::tempfile()?);
    for byte in BufReader::new(file).bytes() {
        copy.write_all(&[byte.map(|byte| if byte == b'\r' { b'\n' } else { byte })?])?;
    }
    copy.rewind()?;
    Ok(copy.into_inner()?)
}

/// Copies a pipe to a temporary file.
fn spool(source: impl Read) -> Result<File> {
    let mut source = BufReader::new(source);
    let start = source.fill_buf()?;
    ensure!(is_utf16(start) || !start.contains(&0), NOT_TEXT);
    let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
    io::copy(&mut source, &mut file)?;
    file.rewind()?;
    Ok(file)
}
