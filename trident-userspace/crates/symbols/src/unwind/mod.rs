//! Finds a thread's callers in a copy of its stack, using the `.eh_frame` of its binaries.
//!
//! The unwinder tracks every register and evaluates DWARF expressions. Tracking only the stack and
//! frame pointers would stop at signal frames, at frames that realign the stack, and in much
//! assembly.

mod registers;
mod rule;
mod table;
#[cfg(test)]
mod tests;

use gimli::UnwindContext;

pub use self::registers::Registers;
use self::registers::{FRAME_POINTER, STACK_POINTER};
use self::table::Step;
pub use self::table::Table;

const MAX_FRAMES: usize = 1024;
/// One walk interprets at most this many bytes of tables. The rules that it finds are cached.
const MAX_INTERPRETED_BYTES: usize = 1 << 21;

/// What lies at an address.
pub enum Code<'a> {
    /// A binary's table, and the address's offset in the file.
    File(&'a Table, u64),
    /// Code generated at run time.
    Generated,
    Unknown,
}

/// The sampled thread's process, as it was at the time of the sample.
pub trait Sampled {
    fn word(&self, address: u64) -> Option<u64>;
    /// Calls `inspect` with the code at `address`. If `is_frame`, the address is the next frame.
    fn code<T>(&mut self, address: u64, is_frame: bool, inspect: impl FnOnce(Code) -> T) -> T;
}

/// How a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The walk reached the entry point of the program or the thread.
    Whole,
    Truncated,
    /// The walk was truncated because the copy of the stack lacks this address.
    Needs(u64),
}

#[derive(Default)]
pub struct Unwinder {
    context: UnwindContext<usize>,
}

impl Unwinder {
    /// Reports each frame to `process`, from the innermost. A caller's address lies within its call
    /// instruction. Without `may_interpret`, only the rules cached by earlier walks are used.
    pub fn walk(
        &mut self,
        mut registers: Registers,
        may_interpret: bool,
        process: &mut impl Sampled,
    ) -> End {
        let mut budget = if may_interpret { MAX_INTERPRETED_BYTES } else { 0 };
        let (mut was_interrupted, mut last_table) = (true, 0);
        for _ in 0..MAX_FRAMES {
            let address = registers.pc.wrapping_sub((!was_interrupted).into());
            let step = process.code(address, true, |code| match code {
                Code::File(table, offset) => {
                    table.find(offset, was_interrupted, &mut self.context, &mut budget)
                }
                Code::Generated => Step::Generated,
                Code::Unknown => Step::Ends(End::Truncated),
            });
            let caller = match &step {
                Step::Rule(rule, _) => rule.apply(&registers, process),
                Step::Generated => unwind_generated(&registers, last_table, process),
                Step::NoTable if !was_interrupted && registers.get(FRAME_POINTER) == Some(0) => {
                    Err(End::Whole)
                }
                Step::NoTable => follow_frame_pointer(&registers, process),
                Step::Ends(end) => Err(*end),
            };
            match caller {
                Ok(caller) if caller.position() == registers.position() => return End::Truncated,
                Ok(caller) => registers = caller,
                Err(end) => return end,
            }
            (was_interrupted, last_table) = match step {
                Step::Rule(rule, table) => (rule.is_signal, table),
                _ => (false, 0),
            };
        }
        End::Truncated
    }
}

/// JIT compilers that support profilers keep a frame pointer. Python's trampolines on x86-64 do
/// not. Each only aligns the stack, between two functions of the interpreter, whose table is
/// `last_table`.
fn unwind_generated(
    registers: &Registers,
    last_table: usize,
    process: &mut impl Sampled,
) -> Result<Registers, End> {
    let stack = registers.get(STACK_POINTER).ok_or(End::Truncated)?;
    let is_last =
        |code: Code| matches!(code, Code::File(table, _) if table.identity() == last_table);
    if cfg!(target_arch = "x86_64")
        && registers.get(FRAME_POINTER) != Some(stack)
        && let Some(pc) = process.word(stack.wrapping_add(8))
        && process.code(pc, false, is_last)
    {
        let mut caller = *registers;
        caller.set(STACK_POINTER, Some(stack.wrapping_add(16)));
        caller.pc = pc;
        return Ok(caller);
    }
    follow_frame_pointer(registers, process)
}

fn follow_frame_pointer(
    registers: &Registers,
    process: &mut impl Sampled,
) -> Result<Registers, End> {
    let frame = registers.get(FRAME_POINTER).filter(|at| Some(*at) >= registers.get(STACK_POINTER));
    let record = frame.and_then(|at| {
        Some((at.checked_add(16)?, process.word(at)?, process.word(at.checked_add(8)?)?))
    });
    let (stack, frame, pc) = record.ok_or(End::Truncated)?;
    let mut caller = Registers::unknown(registers::strip_signature(pc));
    caller.set(STACK_POINTER, Some(stack));
    caller.set(FRAME_POINTER, Some(frame));
    let is_code = process.code(caller.pc, false, |code| !matches!(code, Code::Unknown));
    if is_code { Ok(caller) } else { Err(End::Truncated) }
}
