//! Decodes the control flow of x86-64 instructions.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};

use super::{Flow, Instruction, JumpTable};

/// How many instructions before a jump are searched for its table load and bounds check.
const LOOKBACK: usize = 8;

pub fn decode(start: u64, code: &[u8], decoded: &mut Vec<Instruction>) {
    let all: Vec<_> = Decoder::with_ip(64, code, start, DecoderOptions::NONE).iter().collect();
    // The address last loaded into each register. Compilers hoist a table's address out of loops.
    let mut addresses = [None; 16];
    for (index, instruction) in all.iter().enumerate() {
        let target = (instruction.op0_kind() == OpKind::NearBranch64)
            .then(|| instruction.near_branch_target());
        let flow = match (instruction.mnemonic(), target) {
            (Mnemonic::Nop, _) => continue,
            (Mnemonic::Call, _) => Flow::Call,
            (Mnemonic::Jmp, Some(target)) => Flow::Jump(target),
            (Mnemonic::Jmp, None) => {
                indirect(instruction, &all[index.saturating_sub(LOOKBACK)..index], &addresses)
            }
            (_, Some(target)) => Flow::Branch(target),
            (Mnemonic::Ret | Mnemonic::Ud2 | Mnemonic::Int3 | Mnemonic::Hlt, _) => Flow::Exit,
            (Mnemonic::Lea, _) if instruction.is_ip_rel_memory_operand() => {
                if let Some(register) = number(instruction.op0_register()) {
                    addresses[register] = Some(instruction.ip_rel_memory_address());
                }
                Flow::Next
            }
            _ => Flow::Next,
        };
        decoded.push(Instruction { address: instruction.ip(), flow });
    }
}

fn number(register: Register) -> Option<usize> {
    (register as usize).checked_sub(Register::RAX as usize).filter(|number| *number < 16)
}

fn indirect(
    jump: &iced_x86::Instruction,
    before: &[iced_x86::Instruction],
    addresses: &[Option<u64>; 16],
) -> Flow {
    // `cmp $LAST, INDEX` and `ja DEFAULT`.
    let length = before.windows(2).rev().find_map(|pair| {
        let is_guard = (pair[0].mnemonic(), pair[1].mnemonic()) == (Mnemonic::Cmp, Mnemonic::Ja);
        usize::try_from(is_guard.then(|| pair[0].try_immediate(1))?.ok()?).ok()?.checked_add(1)
    });
    let table = |address, entry_bytes, base| {
        Flow::Switch(JumpTable { address, entry_bytes, is_signed: true, base, shift: 0, length })
    };
    if jump.op0_kind() == OpKind::Memory {
        return match (jump.memory_base(), jump.memory_index_scale()) {
            (Register::None, 8) => table(jump.memory_displacement64(), 8, 0),
            (_, 8) => Flow::Computed,
            // A tail call through a pointer.
            _ => Flow::Exit,
        };
    }
    // `movslq (TABLE,INDEX,4), TARGET` and `add TABLE, TARGET`.
    let load = before.iter().rfind(|load| {
        load.mnemonic() == Mnemonic::Movsxd
            && load.op1_kind() == OpKind::Memory
            && load.memory_index_scale() == 4
    });
    let address = load.and_then(|load| addresses[number(load.memory_base())?]);
    address.map_or(Flow::Computed, |address| table(address, 4, address))
}
