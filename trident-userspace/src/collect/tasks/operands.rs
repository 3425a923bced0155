//! Writes this run's [`Constants`] into the instructions of the BPF object.

use anyhow::{Context, Result};
use object::{Object, ObjectSection, SectionKind, read::elf::ElfFile64};
use trident_ebpf::{Constants, FIELD_MARK, VALUE_MARK};

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../bpf/aarch64.o");

const MOVE_64: u8 = 0xb7;
const MOVE_32: u8 = 0xb4;
/// Of a byte, four bytes and eight.
const LOADS: [u8; 3] = [0x71, 0x61, 0x79];

pub fn object(constants: &Constants) -> Result<Vec<u8>> {
    let words: &[u32] = bytemuck::cast_slice(std::slice::from_ref(constants));
    let mut object = OBJECT.to_vec();
    for section in ElfFile64::<object::LittleEndian>::parse(OBJECT)?.sections() {
        if let (SectionKind::Text, Some((start, size))) = (section.kind(), section.file_range()) {
            let code = &mut object[start.try_into()?..][..size.try_into()?];
            code.as_chunks_mut().0.iter_mut().try_for_each(|own| fill_in(own, words))?;
        }
    }
    Ok(object)
}

fn fill_in(instruction: &mut [u8; 8], words: &[u32]) -> Result<()> {
    let [code, _, low, high, value @ ..] = *instruction;
    let marked = |operand: usize, mark| words.get(operand.checked_sub(mark)?).copied();
    if code == MOVE_64
        && let Some(word) = marked(u32::from_le_bytes(value) as usize, VALUE_MARK)
    {
        instruction[0] = MOVE_32;
        instruction[4..].copy_from_slice(&word.to_le_bytes());
    } else if LOADS.contains(&code)
        && let Some(word) = marked(u16::from_le_bytes([low, high]).into(), FIELD_MARK)
    {
        let offset =
            i16::try_from(word).context("a field lies over 32 KiB into a kernel struct")?;
        instruction[2..4].copy_from_slice(&offset.to_le_bytes());
    }
    Ok(())
}
