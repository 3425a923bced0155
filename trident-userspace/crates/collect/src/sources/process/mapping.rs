//! An executable mapping of a process.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;

use trident_symbols::MappedFile;

/// Sixteen times the kernel's default `max_map_count`.
const MAX_LINES: usize = 1 << 20;
const OVERHEAD_BYTES: usize = 128;

pub enum Content {
    File(MappedFile),
    Vdso,
    Generated,
}

pub struct Mapping {
    pub addresses: Range<u64>,
    /// The offset in the file.
    pub offset: u64,
    pub content: Content,
}

impl Mapping {
    /// The most mappings that are read from one process.
    pub const MAX: usize = 1 << 13;

    /// `name` is as in `/proc/PID/maps`.
    pub fn new(
        addresses: Range<u64>,
        offset: u64,
        (device, inode): ([u32; 2], u64),
        name: &[u8],
    ) -> Self {
        // The kernel's names for anonymous memory that is shared or has huge pages.
        let anonymous: [&[u8]; 4] = [b"//anon", b"/dev/zero", b"/anon_hugepage", b"/SYSV"];
        let content = if name == b"[vdso]" && addresses.start > u32::MAX.into() {
            Content::Vdso
        } else if !name.starts_with(b"/") || anonymous.iter().any(|prefix| name.starts_with(prefix))
        {
            Content::Generated
        } else {
            Content::File(MappedFile::new(device, inode, name))
        };
        let offset = if matches!(content, Content::File(_)) { offset } else { 0 };
        Self { addresses, offset, content }
    }

    /// Reads the executable mappings that a process has now. Can block.
    pub fn all_of(pid: u32) -> Vec<Self> {
        let Ok(maps) = File::open(format!("/proc/{pid}/maps")) else { return Vec::new() };
        let lines = BufReader::new(maps).split(b'\n').take(MAX_LINES).map_while(Result::ok);
        lines.filter_map(|line| Self::parse(&line)).take(Self::MAX).collect()
    }

    /// The procfs crate's parser would reject a path that is not UTF-8.
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut next = || str::from_utf8(fields.next()?).ok();
        let (addresses, permissions, offset, device, inode) =
            (next()?, next()?, next()?, next()?, next()?);
        if !permissions.contains('x') {
            return None;
        }
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let ((start, end), (major, minor)) = (addresses.split_once('-')?, device.split_once(':')?);
        let device = [hex(major)?.try_into().ok()?, hex(minor)?.try_into().ok()?];
        let name = fields.next().unwrap_or_default().trim_ascii_start();
        Some(Self::new(hex(start)?..hex(end)?, hex(offset)?, (device, inode.parse().ok()?), name))
    }
}

impl Content {
    /// An estimate of the memory that a mapping of this content takes in an address space.
    pub fn bytes(&self) -> usize {
        OVERHEAD_BYTES + if let Self::File(file) = self { file.path.as_os_str().len() } else { 0 }
    }
}
