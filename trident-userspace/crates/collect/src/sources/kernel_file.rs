//! A small kernel file that is read again in every interval.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rustix::process::{Resource, getrlimit};

/// Descriptors that are left for counters and outputs, however many files are wanted.
const SPARE: u64 = 256;

/// Opening costs several times as much as reading, so the file stays open if descriptors allow.
pub struct KernelFile {
    path: PathBuf,
    file: Option<File>,
}

impl KernelFile {
    pub fn open(path: PathBuf) -> Option<Self> {
        let file = File::open(&path).ok()?;
        Some(Self { path, file: Some(file).filter(has_room) })
    }

    /// `None` once the cgroup, task or device that the file describes is gone.
    pub fn text(&self) -> Option<String> {
        let Some(file) = &self.file else { return std::fs::read_to_string(&self.path).ok() };
        let mut bytes = vec![0; 4096];
        let mut length = file.read_at(&mut bytes, 0).ok()?;
        // A read of a `seq_file` stops at a record's end, short of a full page.
        while length > bytes.len() / 2 {
            bytes.resize(2 * bytes.len(), 0);
            length += file.read_at(&mut bytes[length..], length as u64).ok()?;
        }
        bytes.truncate(length);
        String::from_utf8(bytes).ok()
    }

    pub fn number(&self) -> Option<u64> {
        self.text()?.trim().parse().ok()
    }
}

/// Whether enough descriptors are left for `file` to stay open.
pub fn has_room(file: &File) -> bool {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    u64::from(file.as_raw_fd().cast_unsigned()) + SPARE < limit
}

/// The number on the line of `text` that starts with the word `key`.
pub fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.trim().parse().ok())
}

/// Turns totals that only grow into increases. The first totals are the baseline.
#[derive(Default)]
pub struct Baseline<const N: usize>(Option<[u64; N]>);

impl<const N: usize> Baseline<N> {
    pub fn advance(&mut self, now: Option<[u64; N]>) -> Option<[u64; N]> {
        let now = now?;
        let before = self.0.replace(now).unwrap_or(now);
        Some(std::array::from_fn(|index| now[index].saturating_sub(before[index])))
    }

    /// Like [`Self::advance`], but totals that can no longer be read count as unchanged.
    pub fn advance_or_stay(&mut self, now: Option<[u64; N]>) -> Option<[u64; N]> {
        self.advance(now.or(self.0))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_total_that_was_reset_gives_no_increase_and_a_new_baseline() {
        let mut baseline = super::Baseline::default();
        let increases = [50, 70, 5, 8].map(|total| baseline.advance(Some([total])).unwrap());
        assert_eq!(increases, [[0], [20], [0], [3]]);
    }
}
