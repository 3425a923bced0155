//! How to get from the registers at one instruction to those of its function's caller.

use gimli::{
    CfaRule, Encoding, EvaluationResult, Format, NativeEndian, Register, RegisterRule,
    UnwindExpression, UnwindTableRow, Value,
};

use super::{
    End, Sampled,
    registers::{COUNT, RETURN_ADDRESS, Registers, STACK_POINTER, unsigned},
};

const MAX_OPERATIONS: u32 = 64;
const LONGEST_EXPRESSION: usize = 128;

pub struct Rule {
    /// The caller's stack pointer.
    frame: Formula,
    saved: Vec<(Register, Formula)>,
    return_address: Register,
    /// The caller was interrupted, and made no call.
    pub is_signal: bool,
}

enum Formula {
    Undefined,
    Register(Register, i64),
    /// An offset from the frame's address.
    Frame(i64),
    Expression(Box<[u8]>),
    /// What is stored at that address.
    AtFrame(i64),
    AtExpression(Box<[u8]>),
}

impl Rule {
    /// `section` holds the row's expressions.
    pub fn new(
        row: &UnwindTableRow<usize>,
        section: &[u8],
        return_address: Register,
        is_signal: bool,
    ) -> Option<Self> {
        let text = |&UnwindExpression { offset, length }: &UnwindExpression<usize>| {
            section
                .get(offset..)?
                .get(..length)
                .filter(|_| length <= LONGEST_EXPRESSION)
                .map(Box::from)
        };
        let frame = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Formula::Register(*register, *offset)
            }
            CfaRule::Expression(expression) => Formula::Expression(text(expression)?),
        };
        let mut saved = Vec::new();
        for (register, rule) in row.registers().filter(|(own, _)| usize::from(own.0) < COUNT) {
            let formula = match rule {
                RegisterRule::SameValue => continue,
                RegisterRule::Undefined => Formula::Undefined,
                RegisterRule::Offset(offset) => Formula::AtFrame(*offset),
                RegisterRule::ValOffset(offset) => Formula::Frame(*offset),
                RegisterRule::Register(other) => Formula::Register(*other, 0),
                RegisterRule::Expression(expression) => Formula::AtExpression(text(expression)?),
                RegisterRule::ValExpression(expression) => Formula::Expression(text(expression)?),
                _ => return None,
            };
            saved.push((*register, formula));
        }
        Some(Self { frame, saved, return_address, is_signal })
    }

    /// For code that has not touched the stack since it was called.
    pub fn of_stub() -> Self {
        let (pushed, saved) = if cfg!(target_arch = "x86_64") {
            (8, vec![(RETURN_ADDRESS, Formula::AtFrame(-8))])
        } else {
            (0, Vec::new())
        };
        let frame = Formula::Register(STACK_POINTER, pushed);
        Self { frame, saved, return_address: RETURN_ADDRESS, is_signal: false }
    }

    /// For arm64's return from a signal handler, which its vDSO does not describe. The registers
    /// lie in `rt_sigframe.uc.uc_mcontext`, with the program counter last.
    pub fn of_signal_return() -> Self {
        let saved = (0..=32).map(|own| (Register(own), Formula::AtFrame(i64::from(own) * 8)));
        let frame = Formula::Register(STACK_POINTER, 312);
        Self { frame, saved: saved.collect(), return_address: Register(32), is_signal: true }
    }

    pub fn apply(&self, own: &Registers, process: &impl Sampled) -> Result<Registers, End> {
        let frame = self.frame.evaluate(own, None, process)?;
        let mut caller = *own;
        caller.set(STACK_POINTER, Some(frame));
        for (register, formula) in &self.saved {
            let value = formula.evaluate(own, Some(frame), process);
            if *register == self.return_address {
                // This is how the C library marks an entry point.
                if matches!(formula, Formula::Undefined) {
                    return Err(End::Whole);
                }
                value?;
            }
            caller.set(*register, value.ok());
        }
        caller.pc = unsigned(caller.get(self.return_address).ok_or(End::Truncated)?);
        Ok(caller)
    }
}

impl Formula {
    fn evaluate(
        &self,
        registers: &Registers,
        frame: Option<u64>,
        process: &impl Sampled,
    ) -> Result<u64, End> {
        let load = |address| process.word(address).ok_or(End::Wants(address));
        let beside = |base: Option<u64>, offset: &i64| {
            base.map(|base| base.wrapping_add_signed(*offset)).ok_or(End::Truncated)
        };
        match self {
            Self::Undefined => Err(End::Truncated),
            Self::Register(register, offset) => beside(registers.get(*register), offset),
            Self::Frame(offset) => beside(frame, offset),
            Self::AtFrame(offset) => load(beside(frame, offset)?),
            Self::Expression(text) => interpret(text, registers, frame, load),
            Self::AtExpression(text) => load(interpret(text, registers, frame, load)?),
        }
    }
}

fn interpret(
    text: &[u8],
    registers: &Registers,
    frame: Option<u64>,
    load: impl Fn(u64) -> Result<u64, End>,
) -> Result<u64, End> {
    let encoding = Encoding { format: Format::Dwarf32, version: 4, address_size: 8 };
    let mut evaluation =
        gimli::Expression(gimli::EndianSlice::new(text, NativeEndian)).evaluation(encoding);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(frame) = frame {
        evaluation.set_initial_value(frame);
    }
    let mut step = evaluation.evaluate();
    loop {
        step = match step {
            Ok(EvaluationResult::RequiresMemory { address, size: 8, .. }) => {
                evaluation.resume_with_memory(Value::Generic(load(address)?))
            }
            Ok(EvaluationResult::RequiresRegister { register, .. }) => {
                let value = registers.get(register).ok_or(End::Truncated)?;
                evaluation.resume_with_register(Value::Generic(value))
            }
            Ok(EvaluationResult::Complete) => {
                let value = evaluation.value_result().and_then(|value| value.to_u64(u64::MAX).ok());
                return value.ok_or(End::Truncated);
            }
            _ => return Err(End::Truncated),
        };
    }
}
