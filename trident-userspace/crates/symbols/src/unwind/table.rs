//! One binary's `.eh_frame`. It is copied into memory, since a file can change or hang at any time.

use std::cell::RefCell;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use foldhash::HashMap;
use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, EndianSlice, NativeEndian,
    UnwindContext, UnwindSection, Vendor,
};
use object::elf::{FileHeader64, PT_GNU_EH_FRAME, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{NativeEndian as Native, ReadCache, ReadRef};

use super::End;
use super::rule::Rule;

const MAX_TABLE_BYTES: u64 = 128 << 20;
const MAX_HEADERS: usize = 4096;
const MAX_FDE_BYTES: usize = 256 << 10;
const MAX_CIE_BYTES: usize = 256;
const MIN_GAP_BYTES: u64 = 256 << 10;
const MAX_RULES: usize = 1 << 14;
/// The dynamic loader's entry point has no unwind entry, and is shorter than this.
const ENTRY_POINT_BYTES: u64 = 128;
/// On arm64: `mov x8, #__NR_rt_sigreturn` and `svc #0`.
const SIGNAL_RETURN: [u8; 8] = [0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4];

/// How to get from a frame to its caller.
pub(super) enum Step {
    /// A rule, and the [identity](Table::identity) of its table.
    Rule(Arc<Rule>, usize),
    Generated,
    /// The address is in a large stretch of code without unwind entries. That is not handwritten
    /// assembly, but Go or V8's built-in functions, which keep frame pointers.
    NoTable,
    Ends(End),
}

#[derive(Default)]
pub struct Table {
    /// Each segment's range of file offsets, and its address.
    segments: Vec<(Range<u64>, u64)>,
    entry: u64,
    /// The procedure linkage tables, for which only some linkers write unwind entries.
    stubs: Vec<Range<u64>>,
    /// The file offset of `SIGNAL_RETURN`.
    signal_return: Option<u64>,
    section: Vec<u8>,
    bases: BaseAddresses,
    /// The start of each function, sorted, and the offset of its entry in the section.
    functions: Vec<(u64, u32)>,
    rules: RefCell<HashMap<u64, Option<Arc<Rule>>>>,
}

impl Table {
    pub fn read(file: &File) -> Result<Self> {
        Self::parse(&ReadCache::new(file))
    }

    pub fn of_vdso(image: &[u8]) -> Result<Self> {
        let found = memchr::memmem::find(image, &SIGNAL_RETURN).map(|at| at as u64);
        Ok(Self { signal_return: found, ..Self::parse(image)? })
    }

    pub(super) fn parse<'a>(data: impl ReadRef<'a>) -> Result<Self> {
        let header = FileHeader64::<Native>::parse(data).context("it is no 64-bit ELF file")?;
        ensure!(header.phnum(Native, data)? <= MAX_HEADERS, "it has too many segments");
        let all = header.program_headers(Native, data)?;
        let loaded = || all.iter().filter(|segment| segment.p_type(Native) == PT_LOAD);
        let placement = |segment: &object::elf::ProgramHeader64<Native>| {
            let (offset, size) = segment.file_range(Native);
            (offset..offset.saturating_add(size), segment.p_vaddr(Native))
        };
        let mut table = Self {
            segments: loaded().take(64).map(placement).collect(),
            entry: header.e_entry(Native),
            ..Self::default()
        };

        // Section headers are optional, but a static program may have no `PT_GNU_EH_FRAME`.
        let mut found = None;
        if header.shnum(Native, data).is_ok_and(|count| count <= MAX_HEADERS)
            && let Ok(sections) = header.sections(Native, data)
        {
            for section in sections.iter() {
                let (address, size) = (section.sh_addr(Native), section.sh_size(Native));
                match sections.section_name(Native, section).unwrap_or_default() {
                    b".eh_frame" => found = Some((address, size)),
                    b".plt" | b".plt.got" | b".plt.sec" | b".iplt" if table.stubs.len() < 8 => {
                        table.stubs.push(address..address.saturating_add(size));
                    }
                    _ => {}
                }
            }
        }
        if found.is_none()
            && let Some(index) =
                all.iter().find(|segment| segment.p_type(Native) == PT_GNU_EH_FRAME)
        {
            let start = data
                .read_bytes_at(index.p_offset(Native), index.p_filesz(Native).min(MAX_TABLE_BYTES));
            let bases = BaseAddresses::default().set_eh_frame_hdr(index.p_vaddr(Native));
            let index =
                EhFrameHdr::new(start.unwrap_or_default(), NativeEndian).parse(&bases, 8)?;
            found = Some((index.eh_frame_ptr().direct()?, u64::MAX));
        }
        let Some((address, size)) = found else { return Ok(table) };
        let rest = table.segments.iter().find_map(|(range, start)| {
            let offset = range.start.checked_add(address.checked_sub(*start)?)?;
            range.contains(&offset).then_some(offset..range.end)
        });
        let rest = rest.context("its unwind table lies outside its segments")?;
        let size = size.min(rest.end - rest.start);
        let limit = MAX_TABLE_BYTES >> 20;
        ensure!(size <= MAX_TABLE_BYTES, "its unwind table is larger than {limit} MiB");
        let section = data.read_bytes_at(rest.start, size);
        table.section = section.map_err(|()| anyhow!("it ends within its unwind table"))?.to_vec();
        table.bases = BaseAddresses::default().set_eh_frame(address);
        table.functions = table.index();
        Ok(table)
    }

    fn frames(&self) -> EhFrame<EndianSlice<'_, NativeEndian>> {
        let mut frames = EhFrame::new(&self.section, NativeEndian);
        if cfg!(target_arch = "aarch64") {
            frames.set_vendor(Vendor::AArch64);
        }
        frames
    }

    /// Lists the functions, up to the first entry that is too corrupt to skip.
    fn index(&self) -> Vec<(u64, u32)> {
        let (frames, mut functions, mut cies) = (self.frames(), Vec::new(), HashMap::default());
        let mut entries = frames.entries(&self.bases);
        while let Ok(Some(entry)) = entries.next() {
            match entry {
                CieOrFde::Cie(cie) => {
                    if cie.entry_len() <= MAX_CIE_BYTES && cies.len() < MAX_RULES {
                        cies.insert(cie.offset(), cie);
                    }
                }
                CieOrFde::Fde(partial) => {
                    let function = partial.parse(|_, _, EhFrameOffset(offset)| {
                        cies.get(&offset).cloned().ok_or(gimli::Error::NoUnwindInfoForAddress)
                    });
                    if let (Ok(fde), Ok(offset)) = (function, u32::try_from(partial.offset()))
                        && fde.len() != 0
                        && fde.entry_len() <= MAX_FDE_BYTES
                    {
                        functions.push((fde.initial_address(), offset));
                    }
                }
            }
        }
        functions.sort_unstable();
        functions.shrink_to_fit();
        functions
    }

    /// An estimate of the heap that the table takes.
    pub fn bytes(&self) -> usize {
        self.section.len() + size_of_val(&*self.functions) + self.rules.borrow().len() * 256
    }

    /// Whether no function starts anywhere near `address`, in its `segment`.
    fn is_in_gap(&self, address: u64, segment: Range<u64>) -> bool {
        let next = self.functions.partition_point(|(start, _)| *start <= address);
        let start = next.checked_sub(1).map_or(0, |last| self.functions[last].0).max(segment.start);
        let end = self.functions.get(next).map_or(u64::MAX, |(start, _)| *start).min(segment.end);
        self.functions.is_empty() || end.saturating_sub(start) > MIN_GAP_BYTES
    }

    /// A nonzero number that identifies the table as long as the table is not moved.
    pub(super) fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Finds the rule for a file offset. The bytes interpreted for it are subtracted from `budget`.
    pub(super) fn find(
        &self,
        offset: u64,
        was_interrupted: bool,
        context: &mut UnwindContext<usize>,
        budget: &mut usize,
    ) -> Step {
        let segment = self.segments.iter().find(|(range, _)| range.contains(&offset));
        let Some((range, start)) = segment else { return Step::Ends(End::Truncated) };
        let address = start.wrapping_add(offset - range.start);
        let end = start.saturating_add(range.end - range.start);
        let mut rules = self.rules.borrow_mut();
        if rules.len() >= MAX_RULES {
            rules.clear();
        }
        if *budget == 0 && !rules.contains_key(&address) {
            return Step::Ends(End::Truncated);
        }
        let rule = rules.entry(address).or_insert_with(|| {
            // A return address is looked up one byte early.
            let is_signal =
                self.signal_return.is_some_and(|at| (at..at + 9).contains(&(offset + 1)));
            let rule = is_signal.then(Rule::of_signal_return);
            rule.or_else(|| self.interpret(address, context, budget)).map(Arc::new)
        });
        match rule {
            Some(rule) => Step::Rule(rule.clone(), self.identity()),
            None if was_interrupted && self.stubs.iter().any(|stub| stub.contains(&address)) => {
                Step::Rule(Rule::of_stub().into(), self.identity())
            }
            None if self.entry != 0 && address.wrapping_sub(self.entry) < ENTRY_POINT_BYTES => {
                let before = |at: u64| self.functions.partition_point(|(start, _)| *start <= at);
                let is_entry = before(address) == before(self.entry);
                Step::Ends(if is_entry { End::Whole } else { End::Truncated })
            }
            None if self.is_in_gap(address, *start..end) => Step::NoTable,
            None => Step::Ends(End::Truncated),
        }
    }

    fn interpret(
        &self,
        address: u64,
        context: &mut UnwindContext<usize>,
        budget: &mut usize,
    ) -> Option<Rule> {
        let before =
            self.functions.partition_point(|(start, _)| *start <= address).checked_sub(1)?;
        let (frames, offset) = (self.frames(), EhFrameOffset(self.functions[before].1 as usize));
        let function =
            frames.fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset).ok()?;
        // glibc ends the unwind entry of `clone` before its system call, which is two bytes long.
        if cfg!(target_arch = "x86_64") && address.wrapping_sub(function.end_address()) == 2 {
            return Some(Rule::of_stub());
        }
        *budget = budget.saturating_sub(function.entry_len());
        let row = function.unwind_info_for_address(&frames, &self.bases, context, address).ok()?;
        let return_address = function.cie().return_address_register();
        Rule::new(row, &self.section, return_address, function.is_signal_trampoline())
    }
}
