//! What a file's symbols say of the MPI in it.
//!
//! The file is a job's, and may hold anything. Only its tables are read, and none past a limit.

use std::{
    collections::HashMap,
    fs::File,
    io,
    os::unix::fs::{FileExt, MetadataExt},
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use anyhow::{Context, Result, ensure};
use object::{
    LittleEndian as Le, Pod,
    elf::{self, FileHeader64, ProgramHeader64, Rela64, SectionHeader64, Sym64},
    read::{
        StringTable,
        elf::{FileHeader, ProgramHeader, SectionHeader, Sym},
    },
};
use trident_ebpf::mpi::{family, shape};
use trident_mpi::{
    STRETCH_MARK,
    functions::{self, Function},
    interface::{Interface, MPICH, OPEN_MPI, STANDARD},
    signature::{Role, Signature},
};

/// Of one table, in bytes: ten times those of the largest MPI library.
const LARGEST_TABLE: u64 = 16 << 20;
const MAX_REMEMBERED: usize = 1024;
const MACHINE: u16 = if cfg!(target_arch = "x86_64") { elf::EM_X86_64 } else { elf::EM_AARCH64 };
const WORLD: &[u8] = OPEN_MPI.telltale.to_bytes();
/// In the order in which their telltales are tried.
const FAMILIES: [(u64, Interface); 3] =
    [(family::OPEN_MPI, OPEN_MPI), (family::MPICH, MPICH), (family::STANDARD, STANDARD)];
const INITS: [&[u8]; 4] = [b"MPI_Init", b"MPI_Init_thread", b"PMPI_Init", b"PMPI_Init_thread"];
/// What MPICH's and Open MPI's error messages name, which stay in a stripped program.
const IN_MESSAGES: [&[u8]; 2] = [b"MPID_Init", b"ompi_mpi_init"];

pub enum Finding {
    Nothing,
    /// It has an `MPI_Init` of its own.
    Unknown,
    Known(Library),
}

pub struct Library {
    pub family: u64,
    pub interface: Interface,
    /// By offset in the file.
    pub probes: Vec<(u64, Signature)>,
    /// Open MPI: the address of the word that points to its world. The symbol's own will not do,
    /// as the linker may have moved the object into the program.
    world_slot: Option<u64>,
    /// From an offset in its code to that code's address.
    shift: u64,
}

impl Library {
    /// In a process that has the code from `offset` at `start`.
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
    turns: Mutex<HashMap<u32, Arc<Mutex<()>>>>,
}

type Pending = Arc<OnceLock<Arc<Finding>>>;

/// A file's device, inode, size and last change. A stale offset would put a probe within an instruction.
type Version = (u64, u64, u64, i64, i64);

impl Findings {
    /// `is_rank` if it is a program that a launcher has started, and so worth a longer look.
    pub fn of(&self, file: &File, user: u32, is_rank: bool) -> io::Result<Arc<Finding>> {
        let status = file.metadata()?;
        let version =
            (status.dev(), status.ino(), status.len(), status.ctime(), status.ctime_nsec());
        let mut all = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        if all.len() >= MAX_REMEMBERED {
            all.clear();
        }
        let own = all.entry((version, is_rank)).or_default().clone();
        drop(all);
        if let Some(known) = own.get() {
            return Ok(known.clone());
        }
        let find = || inspect(file, is_rank).unwrap_or(Finding::Nothing).into();
        Ok(self.in_turn(user, || own.get_or_init(find).clone()))
    }

    pub fn in_turn<T>(&self, user: u32, read: impl FnOnce() -> T) -> T {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        turns.retain(|_, turn| Arc::strong_count(turn) > 1);
        let turn = turns.entry(user).or_default().clone();
        drop(turns);
        let _turn = turn.lock();
        read()
    }
}

fn bytes(file: &File, (offset, size): (u64, u64)) -> Result<Vec<u8>> {
    ensure!(size <= LARGEST_TABLE, "a table is too large");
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

/// Of the symbols that tell of MPI: each one's index, and its address if it is defined.
fn symbols(file: &File, sections: &[SectionHeader64<Le>], kind: u32) -> Result<Symbols> {
    let Some(section) = sections.iter().find(|own| own.sh_type(Le) == kind) else {
        return Ok(Symbols::new());
    };
    let names = sections.get(section.sh_link(Le) as usize).context("it has no names")?;
    let names = bytes(file, names.file_range(Le).unwrap_or_default())?;
    let all = table::<Sym64<Le>>(file, section.file_range(Le).unwrap_or_default())?;
    let telling = (0..).zip(all).filter_map(|(index, symbol)| {
        // A name that never ends must not be searched to the table's end for each symbol.
        let start = u64::from(symbol.st_name(Le));
        let end = (start + 64).min(names.len() as u64);
        let name = StringTable::new(&names[..], start, end).get(0).ok()?;
        let is_telling = name.starts_with(b"PMPI_")
            || INITS.contains(&name)
            || name == STRETCH_MARK.to_bytes()
            || FAMILIES.iter().any(|(_, own)| own.telltale.to_bytes() == name);
        let address = (!symbol.is_undefined(Le)).then(|| symbol.st_value(Le));
        is_telling.then(|| (name.to_vec(), (index, address)))
    });
    Ok(telling.collect())
}

type Symbols = HashMap<Vec<u8>, (u32, Option<u64>)>;

/// Whether MPI's own text is in its first sections of constants, as far as a table may go.
fn has_messages(file: &File, sections: &[SectionHeader64<Le>]) -> Result<bool> {
    let constants = sections.iter().filter(|own| {
        own.sh_type(Le) == elf::SHT_PROGBITS && own.sh_flags(Le) == u64::from(elf::SHF_ALLOC)
    });
    for (offset, size) in constants.filter_map(|own| own.file_range(Le)).take(4) {
        let text = bytes(file, (offset, size.min(LARGEST_TABLE)))?;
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
        let is_code = |own: &ProgramHeader64<Le>| {
            own.p_type(Le) == elf::PT_LOAD && own.p_flags(Le) & elf::PF_X != 0
        };
        all.into_iter().find(is_code).map(Self).context("it has no code")
    }

    /// From an offset in the file to its address.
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
    address.and_then(|own| text.offset(own)).context("its wrapper has no mark")
}

/// To tell which calls are parts of others, probes must know more of some functions than a wrapper.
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
    let known = FAMILIES.into_iter().find(|(_, own)| address(own.telltale.to_bytes()).is_some());
    let (family, interface) = match (address(b"PMPI_Init"), known) {
        (Some(_), Some(known)) => known,
        // It calls MPI, or wraps it.
        (None, ..) if exported.contains_key(&b"PMPI_Init"[..]) => return Ok(Finding::Nothing),
        _ => {
            let own = symbols(file, &sections, elf::SHT_SYMTAB).unwrap_or_default();
            let is_init = |name: &[u8]| INITS.contains(&name);
            let mut all = exported.iter().chain(&own);
            let has_init = all.any(|(name, (_, address))| is_init(name) && address.is_some());
            let is_stripped = is_rank && own.is_empty() && exported.is_empty();
            let has_mpi = has_init || is_stripped && has_messages(file, &sections)?;
            return Ok(if has_mpi { Finding::Unknown } else { Finding::Nothing });
        }
    };

    let text = Text::of(file, &header)?;
    let counted = functions::all().map(|own| {
        let name = own.to_string();
        (for_probes(own, &name), name)
    });
    let own_request = (Signature::new(0, shape::OWN_REQUEST), "MPI_Grequest_start".to_owned());
    let mut probes = Vec::new();
    for (signature, name) in counted.chain([own_request]) {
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
    let relocations = sections.iter().find(|own| own.sh_type(Le) == elf::SHT_RELA);
    let relocations: Vec<Rela64<Le>> =
        table(file, relocations.and_then(|own| own.file_range(Le)).unwrap_or_default())?;
    let is_world =
        |own: &&Rela64<Le>| Some(own.r_sym(Le, false)) == world && own.r_addend.get(Le) == 0;
    let world_slot = relocations.iter().find(is_world).map(|own| own.r_offset.get(Le));
    Ok(Finding::Known(Library { family, interface, probes, world_slot, shift: text.shift() }))
}
