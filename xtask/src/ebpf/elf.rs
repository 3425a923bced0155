//! Checks and strips a linked BPF object.

use anyhow::{Result, bail};
use object::build::elf::{Builder, SectionData};
use object::elf::{SHF_EXECINSTR, SHT_STRTAB};

/// Removes DWARF, which the linker needed to make BTF and the kernel does not read.
pub fn strip_dwarf(linked: &[u8]) -> Result<Vec<u8>> {
    let mut object = Builder::read(linked)?;
    for section in &mut object.sections {
        section.delete =
            section.name.starts_with(b".debug_") || section.name.starts_with(b".rel.debug_");
        if section.sh_type == SHT_STRTAB {
            section.data = SectionData::String;
        }
    }
    // LLVM names symbols and sections in one table, where the builder writes two.
    let names = object.sections.add();
    names.name = ".shstrtab".into();
    names.sh_type = SHT_STRTAB;
    names.data = SectionData::SectionString;

    let mut stripped = Vec::new();
    object.write(&mut stripped)?;
    Ok(stripped)
}

/// Fails on the atomics of Linux 5.12, which LLVM emits whatever processor it is given.
pub fn refuse_new_atomics(linked: &[u8]) -> Result<()> {
    for section in &Builder::read(linked)?.sections {
        if let SectionData::Data(code) = &section.data
            && section.sh_flags & u64::from(SHF_EXECINSTR) != 0
            && let Some(index) = code.chunks_exact(8).position(is_new_atomic)
        {
            bail!(
                "instruction {index} of section {} is an atomic that Linux 5.10 refuses; use only \
                 a relaxed add whose result is ignored",
                section.name
            );
        }
    }
    Ok(())
}

/// An atomic's immediate names its operation, and plain XADD is 0.
fn is_new_atomic(instruction: &[u8]) -> bool {
    const ATOMIC_32: u8 = 0xc3;
    const ATOMIC_64: u8 = 0xdb;
    matches!(instruction[0], ATOMIC_32 | ATOMIC_64) && instruction[4..] != [0; 4]
}

#[cfg(test)]
mod tests {
    use super::is_new_atomic;

    /// The encodings are those of RFC 9669, section 5.3.
    #[test]
    fn only_a_plain_atomic_add_is_old_enough() {
        let add = [0xdb, 0x21, 0, 0, 0x00, 0, 0, 0];
        let fetch_add = [0xdb, 0x21, 0, 0, 0x01, 0, 0, 0];
        let exchange_32 = [0xc3, 0x21, 0, 0, 0xe1, 0, 0, 0];
        let move_one = [0xb7, 0x00, 0, 0, 0x01, 0, 0, 0];
        assert_eq!(
            [add, fetch_add, exchange_32, move_one].map(|code| is_new_atomic(&code)),
            [false, true, true, false]
        );
    }
}
