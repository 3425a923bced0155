//! Recognises an MPI in a file by its symbols, and finds the offsets for the probes.
//!
//! The file belongs to a job, and may hold anything. Only its tables are read, each up to a limit.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result, ensure};
use object::elf::{self, FileHeader64, ProgramHeader64, Rela64, SectionHeader64, Sym64};
use object::read::StringTable;
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as Le, Pod};
use trident_ebpf::mpi::{family, shape};
use trident_mpi::STRETCH_MARK;
use trident_mpi::functions::{self, Function};
use trident_mpi::interface::{Interface, MPICH, OPEN_MPI, STANDARD};
use trident_mpi::signature::{Role, Signature};

use crate::sources::lock;

/// Ten times the size of the tables of the largest MPI library.
const MAX_TABLE_BYTES: u64 = 16 << 20;
const MAX_REMEMBERED: usize = 1024;
const MACHINE: u16 = if cfg!(target_arch = "x86_64") { elf::EM_X86_64 } else { elf::EM_AARCH64 };
const WORLD: &[u8] = OPEN_MPI.unique_symbol.to_bytes();
/// In the order in which their unique symbols are tried.
const FAMILIES: [(u64, Interface); 3] =
    [(family::OPEN_MPI, OPEN_MPI), (family::MPICH, MPICH), (family::STANDARD, STANDARD)];
const INITS: [&[u8]; 4] = [b"MPI_Init", b"MPI_Init_thread", b"PMPI_Init", b"PMPI_Init_thread"];
/// Names in MPICH's and Open MPI's error messages, which remain in a stripped program.
const IN_MESSAGES: [&[u8]; 2] = [b"MPID_Init", b"ompi_mpi_init"];

pub enum Finding {
    Nothing,
    /// The file defines `MPI_Init`, but is not an MPI library that can be probed.
    Unknown,
    Known(Library),
}

pub struct Library {
    pub family: u64,
    pub interface: Interface,
    /// Sorted by their offset in the file.
    pub probes: Vec<(u64, Signature)>,
    /// Open MPI: the address of the word that points to `MPI_COMM_WORLD`. The symbol's address
    /// cannot be used, as a copy relocation may have moved the object into the program.
    world_slot: Option<u64>,
    /// The difference between the address of the code and its offset in the file.
    shift: u64,
}

impl Library {
    /// The address of that word in a process that has mapped the code from `offset` at `start`.
    pub fn world_slot(&self, start: u64, offset: u64) -> u64 {
        let bias = start.wrapping_sub(offset.wrapping_add(self.shift));
        self.world_slot.map_or(0, |slot| slot.wrapping_add(bias))
    }
}

/// Each file is read once, however many ranks start together.
#[derive(Default)]
pub struct Findings {
    files: Mutex<HashMap<(Version, bool), Pending>>,
    /// One file is read at a time for a user, which bounds the memory and the CPU that it takes.
    user_locks: Mutex<HashMap<u32, Arc<Mutex<()>>>>,
}

type Pending = Arc<OnceLock<Arc<Finding>>>;

/// A file's device, inode, size and last change. A stale offset would put a probe within an instruction.
type Version = (u64, u64, u64, i64, i64);

impl Findings {
    /// `is_rank` is true for a program that a launcher has started, which is worth a longer search.
    pub fn of(&self, file: &File, user: u32, is_rank: bool) -> io::Result<Arc<Finding>> {
        let status = file.metadata()?;
        let version =
            (status.dev(), status.ino(), status.len(), status.ctime(), status.ctime_nsec());
        let mut all = lock(&self.files);
        if all.len() >= MAX_REMEMBERED {
            all.clear();
        }
        let pending = all.entry((version, is_rank)).or_default().clone();
        drop(all);
        if let Some(known) = pending.get() {
            return Ok(known.clone());
        }
        let find = || inspect(file, is_rank).unwrap_or(Finding::Nothing).into();
        Ok(self.one_at_a_time(user, || pending.get_or_init(find).clone()))
    }

    pub fn one_at_a_time<T>(&self, user: u32, read: impl FnOnce() -> T) -> T {
        let mut user_locks = lock(&self.user_locks);
        user_locks.retain(|_, turn| Arc::strong_count(turn) > 1);
        let turn = user_locks.entry(user).or_default().clone();
        drop(user_locks);
        let _guard = lock(&turn);
        read()
    }
}

fn bytes(file: &File, (offset, size): (u64, u64)) -> Result<Vec<u8>> {
    ensure!(size <= MAX_TABLE_BYTES, "a table is too large");
    let mut bytes = vec![0; size.try_into()?];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

fn table<T: Pod>(file: &File, range: (u64, u64)) -> Result<Vec<T>> {
    let bytes = bytes(file, range)?;
    Ok(object::slice_from_all_bytes(&bytes).ok().context("a table is cut short")?.to_vec())
}

fn counted<T: Pod>(file: &File, offset: u64, count: u16) -> Result<Vec<T>> {
    table(file, (offset, u64::from(count) * size_of::<T>() as u64))
}

/// The index of each symbol that concerns MPI, and its address if the file defines it.
fn symbols(file: &File, sections: &[SectionHeader64<Le>], kind: u32) -> Result<Symbols> {
    let Some(section) = sections.iter().find(|section| section.sh_type(Le) == kind) else {
        return Ok(Symbols::new());
    };
    let names = sections.get(section.sh_link(Le) as usize).context("it has no names")?;
    let names = bytes(file, names.file_range(Le).unwrap_or_default())?;
    let all = table::<Sym64<Le>>(file, section.file_range(Le).unwrap_or_default())?;
    let relevant = (0..).zip(all).filter_map(|(index, symbol)| {
        // A name that never ends must not be searched to the table's end for each symbol.
        let start = u64::from(symbol.st_name(Le));
        let end = (start + 64).min(names.len() as u64);
        let name = StringTable::new(&names[..], start, end).get(0).ok()?;
        let is_relevant = name.starts_with(b"PMPI_")
            || INITS.contains(&name)
            || name == STRETCH_MARK.to_bytes()
            || FAMILIES.iter().any(|(_, known)| known.unique_symbol.to_bytes() == name);
        let address = (!symbol.is_undefined(Le)).then(|| symbol.st_value(Le));
        is_relevant.then(|| (name.to_vec(), (index, address)))
    });
    Ok(relevant.collect())
}

type Symbols = HashMap<Vec<u8>, (u32, Option<u64>)>;

/// Whether MPI's error messages are in the file's first read-only sections, each up to the limit.
fn has_messages(file: &File, sections: &[SectionHeader64<Le>]) -> Result<bool> {
    let constants = sections.iter().filter(|section| {
        section.sh_type(Le) == elf::SHT_PROGBITS
            && section.sh_flags(Le) == u64::from(elf::SHF_ALLOC)
    });
    for (offset, size) in constants.filter_map(|section| section.file_range(Le)).take(4) {
        let text = bytes(file, (offset, size.min(MAX_TABLE_BYTES)))?;
        if IN_MESSAGES.iter().any(|word| memchr::memmem::find(&text, word).is_some()) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn headers(file: &File) -> Result<(FileHeader64<Le>, Vec<SectionHeader64<Le>>)> {
    let header = bytes(file, (0, size_of::<FileHeader64<Le>>() as u64))?;
    let header = *FileHeader64::<Le>::parse(&header[..])?;
    ensure!(header.e_machine(Le) == MACHINE, "it is for another machine");
    Ok((header, counted(file, header.e_shoff(Le), header.e_shnum(Le))?))
}

/// The segment that holds a file's code.
struct Text(ProgramHeader64<Le>);

impl Text {
    fn of(file: &File, header: &FileHeader64<Le>) -> Result<Self> {
        let all: Vec<ProgramHeader64<Le>> = counted(file, header.e_phoff(Le), header.e_phnum(Le))?;
        let is_code = |segment: &ProgramHeader64<Le>| {
            segment.p_type(Le) == elf::PT_LOAD && segment.p_flags(Le) & elf::PF_X != 0
        };
        all.into_iter().find(is_code).map(Self).context("it has no code")
    }

    /// The difference between an address in the segment and its offset in the file.
    fn shift(&self) -> u64 {
        self.0.p_vaddr(Le).wrapping_sub(self.0.p_offset(Le))
    }

    fn offset(&self, address: u64) -> Option<u64> {
        let is_within = address.wrapping_sub(self.0.p_vaddr(Le)) < self.0.p_filesz(Le);
        is_within.then(|| address.wrapping_sub(self.shift()))
    }
}

/// The offset of the mark in the wrapper's file.
pub fn mark(file: &File) -> Result<u64> {
    let (header, sections) = headers(file)?;
    let (exported, text) = (symbols(file, &sections, elf::SHT_DYNSYM)?, Text::of(file, &header)?);
    let address = exported.get(STRETCH_MARK.to_bytes()).and_then(|(_, address)| *address);
    address.and_then(|address| text.offset(address)).context("its wrapper has no mark")
}

/// To tell which calls are nested, probes must know more about some functions than the wrapper.
fn for_probes(function: Function, name: &str) -> Signature {
    let operation = function.signature.operation();
    match name {
        "MPI_Wait" => Signature::new(operation, shape::WAIT).with(Role::Out, 1),
        "MPI_Waitall" => Signature::new(operation, shape::WAIT).with(Role::Out, 2),
        "MPI_Type_hvector" | "MPI_Type_hindexed" | "MPI_Type_struct" => {
            Signature::new(operation, shape::RENAMED)
        }
        "MPI_File_open" => Signature::new(operation, shape::OPEN).with(Role::Out, 5),
        _ => function.signature,
    }
}

pub fn inspect(file: &File, is_rank: bool) -> Result<Finding> {
    let (header, sections) = headers(file)?;
    let exported = symbols(file, &sections, elf::SHT_DYNSYM)?;
    let address = |name: &[u8]| exported.get(name)?.1;
    let known =
        FAMILIES.into_iter().find(|(_, known)| address(known.unique_symbol.to_bytes()).is_some());
    let (family, interface) = match (address(b"PMPI_Init"), known) {
        (Some(_), Some(known)) => known,
        // The file only calls or wraps MPI.
        (None, ..) if exported.contains_key(&b"PMPI_Init"[..]) => return Ok(Finding::Nothing),
        _ => {
            let symtab = symbols(file, &sections, elf::SHT_SYMTAB).unwrap_or_default();
            let is_init = |name: &[u8]| INITS.contains(&name);
            let mut all = exported.iter().chain(&symtab);
            let has_init = all.any(|(name, (_, address))| is_init(name) && address.is_some());
            let is_stripped = is_rank && symtab.is_empty() && exported.is_empty();
            let has_mpi = has_init || is_stripped && has_messages(file, &sections)?;
            return Ok(if has_mpi { Finding::Unknown } else { Finding::Nothing });
        }
    };

    let text = Text::of(file, &header)?;
    let counted = functions::all().map(|function| {
        let name = function.to_string();
        (for_probes(function, &name), name)
    });
    let generalized =
        (Signature::new(0, shape::GENERALIZED_REQUEST), "MPI_Grequest_start".to_owned());
    let mut probes = Vec::new();
    for (signature, name) in counted.chain([generalized]) {
        for (suffix, flag) in [("", 0), ("_c", Signature::LARGE)] {
            let found =
                address(format!("P{name}{suffix}").as_bytes()).and_then(|at| text.offset(at));
            probes.extend(found.map(|at| (at, Signature(signature.0 | flag))));
        }
    }
    // Two names may be one function.
    probes.sort_by_key(|(offset, _)| *offset);
    probes.dedup_by_key(|(offset, _)| *offset);

    let world = exported.get(WORLD).map(|(index, _)| *index);
    let relocations = sections.iter().find(|section| section.sh_type(Le) == elf::SHT_RELA);
    let relocations: Vec<Rela64<Le>> =
        table(file, relocations.and_then(|section| section.file_range(Le)).unwrap_or_default())?;
    let is_world =
        |entry: &&Rela64<Le>| Some(entry.r_sym(Le, false)) == world && entry.r_addend.get(Le) == 0;
    let world_slot = relocations.iter().find(is_world).map(|entry| entry.r_offset.get(Le));
    Ok(Finding::Known(Library { family, interface, probes, world_slot, shift: text.shift() }))
}
