//! Binary tables: a program's unwind tables, an MPI library's symbols, and the kernel's types.

use std::fs;
use std::process::Command;

use anyhow::Result;
use object::{Object, ObjectSection};
use trident_collect::host::btf::Btf;
use trident_collect::sources::mpi::library::{self, Finding};
use trident_symbols::{Code, Registers, Sampled, Table, Unwinder};

use crate::Input;

const STACK: u64 = 1 << 40;
/// The addresses of the code in the seeds.
const CODE: std::ops::Range<u64> = 0x1000..0x8000;

/// A thread that has one binary mapped at zero, and a stack full of addresses in that binary's code.
struct Thread<'a>(&'a Table);

impl Sampled for Thread<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let scattered = CODE.start + address.wrapping_mul(0x9e37_79b9) % (CODE.end - CODE.start);
        (address.wrapping_sub(STACK) < 512).then_some(scattered)
    }

    fn code<T>(&mut self, address: u64, _: bool, look: impl FnOnce(Code) -> T) -> T {
        look(if address < STACK { Code::File(self.0, address) } else { Code::Unknown })
    }
}

pub fn unwind(input: &Input) -> Result<()> {
    let table = Table::read(&fs::File::open(input.file())?)?;
    let mut unwinder = Unwinder::default();
    for pc in CODE.step_by(397) {
        let mut registers = Registers::of(&[STACK; 33]);
        registers.pc = pc;
        unwinder.walk(registers, true, &mut Thread(&table));
    }
    Ok(())
}

/// A real program, and an ELF file with little else than that program's unwind table, so that most
/// mutations hit the table.
pub fn unwind_seeds() -> Vec<Vec<u8>> {
    let whole = fs::read("/usr/bin/env").unwrap();
    let program = object::File::parse(&whole[..]).unwrap();
    let frames = program.section_by_name(".eh_frame").unwrap();
    let (table, address) = (frames.data().unwrap(), frames.address());
    // The ELF header is followed by three program headers, and by an `.eh_frame_hdr` that has only
    // the address of the table.
    let (index, size) = (64 + 3 * 56, table.len() as u64);
    let segment = |kind, offset, address, size| [kind, offset, address, address, size, size, 8];
    let segments =
        [segment(1, CODE.start, CODE.start, CODE.end), segment(0x6474_e550, index, 0, 12)];
    let mut small = whole[..64].to_vec();
    small[32..48].copy_from_slice(bytemuck::cast_slice(&[64_u64, 0]));
    small[56..58].copy_from_slice(&3_u16.to_ne_bytes());
    small.extend(bytemuck::cast_slice::<u64, u8>(&segment(1, index + 12, address, size)));
    small.extend(bytemuck::cast_slice::<u64, u8>(segments.as_flattened()));
    small.extend([&[1, 4, 0xff, 0xff], &address.to_ne_bytes()[..], table].concat());
    vec![small, whole.clone()]
}

pub fn mpi(input: &Input) -> Result<()> {
    if let Finding::Known(library) = library::inspect(&fs::File::open(input.file())?, true)? {
        library.world_slot(STACK, CODE.start);
    }
    Ok(())
}

/// A tiny library that is recognised as Open MPI, and a program that is no MPI library.
pub fn mpi_seeds() -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let source = "int ompi_mpi_comm_world; int *PMPI_Init() { return &ompi_mpi_comm_world; }
        int PMPI_Send() { return 1; } int PMPI_Recv_c() { return 2; }";
    fs::write(folder.path().join("mpi.c"), source).unwrap();
    let flags = "mpi.c -o mpi.so -shared -fPIC -nostdlib -Wl,-z,noseparate-code,-z,norelro";
    let status = Command::new("cc").args(flags.split(' ')).current_dir(&folder).status();
    assert!(status.unwrap().success());
    let path = folder.path().join("mpi.so");
    let found = library::inspect(&fs::File::open(&path).unwrap(), true).unwrap();
    assert!(matches!(found, Finding::Known(library) if library.interface.name == "Open MPI"));
    vec![fs::read(path).unwrap(), fs::read("/usr/bin/env").unwrap()]
}

pub fn btf(input: &Input) -> Result<()> {
    let btf = Btf::parse(&input.bytes.to_vec().into(), &["task", "call", "kind"])?;
    for path in ["task.state", "task.inner.state", "task.inner.inner.absent"] {
        btf.bit_offset(path);
    }
    let _ = (btf.size("task"), btf.parameters("call"), btf.enumerator("kind", "state"));
    Ok(())
}

/// A struct with an anonymous union and a member of a typedef's type, an enum, and a callback.
pub fn btf_seeds() -> Vec<Vec<u8>> {
    let strings = b"\0task\0state\0inner\0call\0kind\0";
    #[rustfmt::skip]
    let types: [u32; 38] = [
        0, 1 << 24, 4, 32,
        0, 5 << 24 | 1, 4, /**/ 6, 1, 0,
        1, 4 << 24 | 2, 8, /**/ 0, 2, 32, /**/ 12, 4, 64,
        12, 8 << 24, 2,
        23, 6 << 24 | 1, 4, /**/ 6, 7,
        18, 8 << 24, 7,
        0, 2 << 24, 8,
        0, 13 << 24 | 1, 1, /**/ 0, 1,
    ];
    let header: [u32; 6] = [0x1_eb9f, 24, 0, 152, 152, 28];
    vec![[bytemuck::cast_slice(&header), bytemuck::cast_slice(&types), &strings[..]].concat()]
}
