//! Perf map files, in which JIT compilers and Python name the code that they generate: lines of
//! `START SIZE name`, in hexadecimal.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};

use indexmap::IndexMap;
use trident_core::model::profile::{Frame, FrameKind};

use super::protocol::shorten;
use crate::ranges::Ranges;
use crate::root::Root;

/// The limit for all files together. Names stay in the files, so an entry takes about 50 bytes.
const MAX_ENTRIES: usize = 500_000;
const MAX_FILES: usize = 1024;
/// If a file has grown by more than this, only its end is read.
const MAX_READ_BYTES: u64 = 64 << 20;
const MAX_LINE_BYTES: u64 = 4096;

/// The files by device and inode, from the least to the most recently used.
#[derive(Default)]
pub struct Maps(IndexMap<(u64, u64), Map>);

impl Maps {
    pub fn name(
        &mut self,
        folder: &Root,
        pid: u32,
        addresses: &[u64],
    ) -> io::Result<Vec<Option<Frame>>> {
        let file = folder.open(format!("perf-{pid}.map").as_ref())?;
        let status = file.metadata()?;
        // Anyone can put a file in /tmp.
        if ![0, folder.user.uid].contains(&status.uid()) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let key = (status.dev(), status.ino());
        let mut map =
            self.0.shift_remove(&key).filter(|map| map.matches_file(&file)).unwrap_or_default();
        map.read_new_lines(&file, status.len())?;
        let named = addresses.iter().map(|address| map.name(&file, *address)).collect();
        self.0.insert(key, map);
        let mut entries: usize = self.0.values().map(|map| map.code.values().len()).sum();
        while self.0.len() > 1 && (entries > MAX_ENTRIES || self.0.len() > MAX_FILES) {
            entries -=
                self.0.shift_remove_index(0).map_or(0, |(_, oldest)| oldest.code.values().len());
        }
        Ok(named)
    }
}

#[derive(Default)]
struct Map {
    code: Ranges<Entry>,
    /// The offset after the last complete line that was read, and the text of that line.
    read: u64,
    last: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Entry {
    name_at: u64,
    name_bytes: usize,
}

impl Map {
    /// A file is rewritten when a pid is reused, and whenever Java dumps its map.
    fn matches_file(&self, file: &File) -> bool {
        let mut last = vec![0; self.last.len()];
        let at = self.read - last.len() as u64;
        file.read_exact_at(&mut last, at).is_ok() && last == self.last
    }

    fn read_new_lines(&mut self, mut file: &File, size: u64) -> io::Result<()> {
        let mut at = self.read.max(size.saturating_sub(MAX_READ_BYTES));
        let mut starts_line = at == self.read;
        file.seek(SeekFrom::Start(at))?;
        let mut lines = BufReader::new(file.take(size.saturating_sub(at)));
        let mut line = Vec::new();
        loop {
            line.clear();
            let length = (&mut lines).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? as u64;
            let ends_line = line.ends_with(b"\n");
            // The last line is still being written.
            if !ends_line && length < MAX_LINE_BYTES {
                return Ok(());
            }
            if starts_line {
                self.add(&line, at);
            }
            (at, starts_line) = (at + length, ends_line);
            self.read = at;
            std::mem::swap(&mut self.last, &mut line);
        }
    }

    fn add(&mut self, line: &[u8], at: u64) -> Option<()> {
        let line = line.trim_ascii_end();
        let mut fields = line.splitn(3, |byte| *byte == b' ');
        let mut number = || {
            let digits = str::from_utf8(fields.next()?).ok()?;
            u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()
        };
        let start = number()?;
        let end = start.checked_add(number()?).filter(|end| *end > start)?;
        let name_bytes = fields.next()?.len();
        let name_at = at + (line.len() - name_bytes) as u64;
        self.code.insert(start..end, Entry { name_at, name_bytes });
        if self.code.values().len() > MAX_ENTRIES {
            let mut ages: Vec<u64> = self.code.values().map(|entry| entry.name_at).collect();
            let median = *ages.select_nth_unstable(MAX_ENTRIES / 2).1;
            self.code.retain(|entry| entry.name_at > median);
        }
        Some(())
    }

    fn name(&self, file: &File, address: u64) -> Option<Frame> {
        let entry = self.code.get(address)?;
        let mut name = vec![0; entry.name_bytes];
        file.read_exact_at(&mut name, entry.name_at).ok()?;
        let name = String::from_utf8_lossy(&name);
        let name = shorten(&name);
        Some(match name.strip_prefix("py::").and_then(|rest| rest.split_once(':')) {
            Some((name, file)) => Frame {
                file: file.into(),
                ..Frame::named(FrameKind::Function, name, "[python]".into())
            },
            None => Frame::named(FrameKind::Function, name, "[jit]".into()),
        })
    }
}
