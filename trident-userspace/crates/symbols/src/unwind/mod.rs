//! Finds a thread's callers in a copy of its stack, by the `.eh_frame` of its binaries.
//!
//! It follows every register and DWARF expression. Unwinders that know only the stack and frame
//! pointers stop at signal frames, at frames that realign the stack, and in much assembly.

mod registers;
mod rule;
mod table;
#[cfg(test)]
mod tests;

use gimli::UnwindContext;

pub use self::{registers::Registers, table::Table};
use self::{
    registers::{FRAME_POINTER, STACK_POINTER},
    rule::Rule,
    table::Found,
};

pub const MAX_FRAMES: usize = 1024;
/// One walk interprets at most so many bytes of tables. What it has found stays for the next.
const MAX_BYTES: usize = 1 << 21;

/// What lies at an address.
pub enum Code<'a> {
    /// With the address's offset in the file.
    File(&'a Table, u64),
    /// Made at run time.
    Generated,
    Unknown,
}

/// A thread's process, as it was at the sample.
pub trait Sampled {
    fn word(&self, address: u64) -> Option<u64>;
    /// Lets `look` see the code at `address`. With `is_frame`, that is the path's next frame.
    fn code<T>(&mut self, address: u64, is_frame: bool, look: impl FnOnce(Code) -> T) -> T;
}

/// How a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// At the entry point of the program or the thread.
    Whole,
    Truncated,
    /// Truncated, for want of the stack at this address.
    Wants(u64),
}

#[derive(Default)]
pub struct Unwinder {
    context: UnwindContext<usize>,
}

/// How to leave a frame.
enum Way {
    Rule(std::sync::Arc<Rule>, usize),
    Generated,
    /// See [`Found::Undescribed`].
    Undescribed,
    Ends(End),
}

impl Unwinder {
    /// Tells `process` of each frame, from the innermost. A caller's address lies within its call.
    /// Unless it `may_interpret`, it uses only the rules that earlier walks found.
    pub fn walk(
        &mut self,
        mut registers: Registers,
        may_interpret: bool,
        process: &mut impl Sampled,
    ) -> End {
        let mut allowance = if may_interpret { MAX_BYTES } else { 0 };
        let (mut was_interrupted, mut last_table) = (true, 0);
        for _ in 0..MAX_FRAMES {
            let address = registers.pc.wrapping_sub((!was_interrupted).into());
            let way = process.code(address, true, |code| match code {
                Code::File(table, offset) => {
                    match table.find(offset, was_interrupted, &mut self.context, &mut allowance) {
                        Found::Rule(rule) => Way::Rule(rule, table.identity()),
                        Found::Entry => Way::Ends(End::Whole),
                        Found::Undescribed => Way::Undescribed,
                        Found::Nothing => Way::Ends(End::Truncated),
                    }
                }
                Code::Generated => Way::Generated,
                Code::Unknown => Way::Ends(End::Truncated),
            });
            let caller = match &way {
                Way::Rule(rule, _) => rule.apply(&registers, process),
                Way::Generated => leave_generated(&registers, last_table, process),
                Way::Undescribed if !was_interrupted && registers.get(FRAME_POINTER) == Some(0) => {
                    Err(End::Whole)
                }
                Way::Undescribed => follow_frame_pointer(&registers, process),
                Way::Ends(end) => Err(*end),
            };
            match caller {
                Ok(caller) if caller.place() == registers.place() => return End::Truncated,
                Ok(caller) => registers = caller,
                Err(end) => return end,
            }
            (was_interrupted, last_table) = match way {
                Way::Rule(rule, table) => (rule.is_signal, table),
                _ => (false, 0),
            };
        }
        End::Truncated
    }
}

/// JITs that serve profilers keep a frame pointer. On x86-64 Python's trampolines do not: each only
/// aligns the stack, between two functions of the interpreter, whose table is `last_table`.
fn leave_generated(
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
    let mut caller = Registers::unknown(registers::unsigned(pc));
    caller.set(STACK_POINTER, Some(stack));
    caller.set(FRAME_POINTER, Some(frame));
    let is_code = process.code(caller.pc, false, |code| !matches!(code, Code::Unknown));
    if is_code { Ok(caller) } else { Err(End::Truncated) }
}
