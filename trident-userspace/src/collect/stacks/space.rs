//! Which code a process has at which address.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader},
    ops::Range,
    rc::Rc,
};

use super::binaries::Link;
use crate::symbols::MappedFile;

/// A space with more has lost track of what was unmapped, of which the kernel does not tell.
const MOST_PIECES: usize = 1 << 14;
/// Sixteen times the kernel's default `max_map_count`.
const MOST_LINES: usize = 1 << 20;
const PIECE_BYTES: usize = 128;

pub enum Content {
    File(MappedFile),
    Vdso,
    Generated,
}

pub struct Mapping {
    addresses: Range<u64>,
    /// In the file.
    offset: u64,
    content: Content,
}

impl Mapping {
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
        } else if !name.starts_with(b"/") || anonymous.iter().any(|own| name.starts_with(own)) {
            Content::Generated
        } else {
            Content::File(MappedFile::new(device, inode, name))
        };
        Self {
            offset: if matches!(content, Content::File(_)) { offset } else { 0 },
            addresses,
            content,
        }
    }

    /// The code that a process has now. It can block.
    pub fn all_of(pid: u32) -> Vec<Self> {
        let Ok(maps) = File::open(format!("/proc/{pid}/maps")) else { return Vec::new() };
        let lines = BufReader::new(maps).split(b'\n').take(MOST_LINES).map_while(Result::ok);
        lines.filter_map(|line| Self::parse(&line)).take(MOST_PIECES / 2).collect()
    }

    /// A path need not be UTF-8, which procfs's parser asks of it.
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut next = || str::from_utf8(fields.next()?).ok();
        let (addresses, rights, offset, device, inode) =
            (next()?, next()?, next()?, next()?, next()?);
        if !rights.contains('x') {
            return None;
        }
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let ((start, end), (major, minor)) = (addresses.split_once('-')?, device.split_once(':')?);
        let device = [hex(major)?.try_into().ok()?, hex(minor)?.try_into().ok()?];
        let name = fields.next().unwrap_or_default().trim_ascii_start();
        Some(Self::new(hex(start)?..hex(end)?, hex(offset)?, (device, inode.parse().ok()?), name))
    }

    /// About the memory that it takes in a space.
    pub fn bytes(&self) -> usize {
        self.content.bytes()
    }
}

impl Content {
    fn bytes(&self) -> usize {
        PIECE_BYTES + if let Self::File(file) = self { file.path.as_os_str().len() } else { 0 }
    }
}

/// What a mapping shows, in every process that has inherited it.
pub struct Region {
    pub content: Content,
    pub link: RefCell<Link>,
}

#[derive(Clone)]
struct Piece {
    end: u64,
    /// From an address to its offset in the file.
    shift: u64,
    region: Rc<Region>,
}

/// By their starts. None overlap.
#[derive(Clone, Default)]
pub struct Space(BTreeMap<u64, Piece>);

impl Space {
    pub fn map(&mut self, Mapping { addresses, offset, content }: Mapping) {
        let region = Rc::new(Region { content, link: RefCell::default() });
        let shift = offset.wrapping_sub(addresses.start);
        self.place(addresses.start, Piece { end: addresses.end, shift, region });
    }

    fn place(&mut self, start: u64, new: Piece) {
        while let Some((&first, old)) = self.0.range_mut(..new.end).next_back()
            && old.end > start
        {
            let tail = (old.end > new.end).then(|| old.clone());
            old.end = start;
            if first >= start {
                self.0.remove(&first);
            }
            self.0.extend(tail.map(|tail| (new.end, tail)));
        }
        self.0.insert(start, new);
    }

    /// Adds what it does not have itself.
    pub fn underlay(&mut self, mappings: Vec<Mapping>) {
        let own = std::mem::take(&mut self.0);
        for mapping in mappings {
            self.map(mapping);
        }
        for (start, piece) in own {
            self.place(start, piece);
        }
    }

    /// What lies at `address`, and the offset in it.
    pub fn find(&self, address: u64) -> Option<(&Region, u64)> {
        let (_, piece) = self.0.range(..=address).next_back()?;
        (address < piece.end).then(|| (&*piece.region, address.wrapping_add(piece.shift)))
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MOST_PIECES
    }

    pub fn bytes(&self) -> usize {
        self.0.values().map(|piece| piece.region.content.bytes()).sum()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn finds_the_running_test_in_its_own_file() {
        let mut space = Space::default();
        space.underlay(Mapping::all_of(std::process::id()));
        let address = (finds_the_running_test_in_its_own_file as fn() as usize) as u64;
        let (region, _) = space.find(address).unwrap();
        let own = std::env::current_exe().unwrap();
        assert!(matches!(&region.content, Content::File(file) if file.path == own));
        assert!(space.find((&raw const address) as u64).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn each_address_shows_what_was_last_mapped_there(
            mappings in prop::collection::vec((0..40_u64, 1..20_u64, 0..1000_u64), 0..12),
        ) {
            let (mut space, mut offsets) = (Space::default(), [None; 64]);
            for (start, length, offset) in mappings {
                space.map(Mapping::new(start..start + length, offset, ([0, 0], 1), b"/file"));
                for at in 0..length {
                    offsets[usize::try_from(start + at).unwrap()] = Some(offset + at);
                }
            }
            for (address, expected) in (0..).zip(offsets) {
                prop_assert_eq!(space.find(address).map(|(_, offset)| offset), expected);
            }
        }
    }
}
