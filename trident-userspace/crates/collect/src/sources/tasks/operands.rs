//! Writes this run's [`Constants`] into the instructions of the BPF object.

use anyhow::{Context, Result};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, SectionKind};
use trident_ebpf::{Constants, FIELD_MARK, VALUE_MARK};

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../../bpf/x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../../bpf/aarch64.o");

const MOVE_64: u8 = 0xb7;
const MOVE_32: u8 = 0xb4;
/// The opcodes that load one, four and eight bytes.
const LOADS: [u8; 3] = [0x71, 0x61, 0x79];

pub fn object(constants: &Constants) -> Result<Vec<u8>> {
    let words: &[u32] = bytemuck::cast_slice(std::slice::from_ref(constants));
    let mut object = OBJECT.to_vec();
    for section in ElfFile64::<object::LittleEndian>::parse(OBJECT)?.sections() {
        if let (SectionKind::Text, Some((start, size))) = (section.kind(), section.file_range()) {
            let code = &mut object[start.try_into()?..][..size.try_into()?];
            code.as_chunks_mut().0.iter_mut().try_for_each(|one| fill_in(one, words))?;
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Each instruction's offset and value.
    fn operands(object: &[u8]) -> Vec<(usize, usize)> {
        let file = ElfFile64::<object::LittleEndian>::parse(object).unwrap();
        let code = file.sections().filter(|section| section.kind() == SectionKind::Text);
        let words = code.flat_map(|section| section.data().unwrap().as_chunks().0);
        let split = |word: u64| ((word >> 16 & 0xffff) as usize, (word >> 32) as usize);
        words.map(|word| split(u64::from_le_bytes(*word))).collect()
    }

    #[test]
    fn no_mark_is_left_whatever_instruction_the_compiler_put_it_in() {
        let marks = |object: &[u8]| {
            let is_near = |operand, mark| (mark..mark + 0x400).contains(&operand);
            let all = operands(object);
            let fields = all.iter().filter(|(offset, _)| is_near(*offset, FIELD_MARK)).count();
            (fields, all.iter().filter(|(_, value)| is_near(*value, VALUE_MARK)).count())
        };
        let (fields, values) = marks(OBJECT);
        assert!(fields > 0 && values > 0);
        assert_eq!(marks(&object(&bytemuck::Zeroable::zeroed()).unwrap()), (0, 0));
    }

    #[test]
    fn a_field_that_no_load_can_reach_is_refused() {
        let [low, high] = u16::try_from(FIELD_MARK + 1).unwrap().to_le_bytes();
        let mut load = [0x79, 0x21, low, high, 0, 0, 0, 0];
        assert!(fill_in(&mut load, &[0, 0x8000]).is_err());
        fill_in(&mut load, &[0, 0x0b18]).unwrap();
        assert_eq!(load, [0x79, 0x21, 0x18, 0x0b, 0, 0, 0, 0]);
    }
}
