//! An ELF file in memory.

use std::borrow::Cow;
use std::fs::File;
use std::ops::Range;

use bytes::Bytes;
use object::{Architecture, Object, ObjectSection, ObjectSegment};
use sys::Stable;

pub type Reader = gimli::EndianReader<gimli::LittleEndian, Stable>;

pub struct Elf {
    pub bytes: Bytes,
    pub architecture: Architecture,
    /// Each segment's range of file offsets, and its address.
    segments: Vec<(Range<u64>, u64)>,
}

impl Elf {
    pub fn map(file: &File) -> Result<Self, String> {
        Self::new(sys::map_file(file).map_err(|error| format!("it cannot be read: {error}"))?)
    }

    pub fn new(bytes: Bytes) -> Result<Self, String> {
        if !bytes.starts_with(b"\x7fELF") {
            return Err("it is not an ELF file".to_owned());
        }
        let file = object::File::parse(&*bytes)
            .map_err(|error| format!("it is truncated or corrupt ({error})"))?;
        let segments = file.segments().map(|segment| {
            let (start, size) = segment.file_range();
            (start..start.saturating_add(size), segment.address())
        });
        Ok(Self { architecture: file.architecture(), segments: segments.collect(), bytes })
    }

    /// Returns `None` only if the file has changed since it was mapped.
    pub fn parse(&self) -> Option<object::File<'_>> {
        object::File::parse(&*self.bytes).ok()
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let (offsets, address) =
            self.segments.iter().find(|(offsets, _)| offsets.contains(&offset))?;
        address.checked_add(offset - offsets.start)
    }

    /// Returns the bytes from `address` to the end of its segment.
    pub fn at(&self, address: u64) -> Option<&[u8]> {
        self.segments.iter().find_map(|(offsets, start)| {
            let segment =
                self.bytes.get(offsets.start.try_into().ok()?..offsets.end.try_into().ok()?);
            let rest = segment?.get(address.checked_sub(*start)?.try_into().ok()?..);
            rest.filter(|rest| !rest.is_empty())
        })
    }

    pub fn has_section(&self, name: &str) -> bool {
        let size = || self.parse()?.section_by_name(name)?.file_range();
        size().is_some_and(|(_, size)| size > 0)
    }

    /// A missing or corrupt section is empty. Any decompressed size is added to `heap_bytes`.
    pub fn section(&self, name: &str, heap_bytes: &mut usize) -> Reader {
        let data = || self.parse()?.section_by_name(name)?.uncompressed_data().ok();
        reader(match data().unwrap_or_default() {
            Cow::Borrowed(data) => self.bytes.slice_ref(data),
            Cow::Owned(data) => {
                *heap_bytes += data.len();
                data.into()
            }
        })
    }
}

pub fn reader(bytes: Bytes) -> Reader {
    Reader::new(Stable::new(bytes), gimli::LittleEndian)
}

/// Sorted ranges of addresses, each with a value.
pub struct Spans<T>(Vec<(Range<u64>, T)>);

impl<T> Spans<T> {
    /// Drops ranges that start at address zero, where the linker puts the code that it discards.
    pub fn new(mut spans: Vec<(Range<u64>, T)>) -> Self {
        spans.retain(|(range, _)| range.start != 0 && !range.is_empty());
        spans.sort_by_key(|(range, _)| range.start);
        spans.shrink_to_fit();
        Self(spans)
    }

    pub fn find(&self, address: u64) -> Option<&(Range<u64>, T)> {
        let before = self.0.partition_point(|(range, _)| range.start <= address);
        self.0[..before].last().filter(|(range, _)| address < range.end)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}
