//! How to get from the registers at one instruction to those of its function's caller.

use gimli::{
    CfaRule, Encoding, EvaluationResult, Format, NativeEndian, Register, RegisterRule,
    UnwindExpression, UnwindTableRow, Value,
};

use super::registers::{COUNT, RETURN_ADDRESS, Registers, STACK_POINTER, strip_signature};
use super::{End, Sampled};

const MAX_OPERATIONS: u32 = 64;
const MAX_EXPRESSION_BYTES: usize = 128;

pub struct Rule {
    /// The canonical frame address (CFA), which is the caller's stack pointer.
    frame: Formula,
    saved: Vec<(Register, Formula)>,
    return_address: Register,
    /// The frame is a signal handler's: the "caller" was interrupted, and made no call.
    pub is_signal: bool,
}

enum Formula {
    Undefined,
    Register(Register, i64),
    /// The CFA plus an offset.
    Frame(i64),
    Expression(Box<[u8]>),
    /// These two load the word at the address that `Frame` or `Expression` would give.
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
        let code = |&UnwindExpression { offset, length }: &UnwindExpression<usize>| {
            let code = section.get(offset..)?.get(..length)?;
            (length <= MAX_EXPRESSION_BYTES).then(|| Box::<[u8]>::from(code))
        };
        let frame = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Formula::Register(*register, *offset)
            }
            CfaRule::Expression(expression) => Formula::Expression(code(expression)?),
        };
        let mut saved = Vec::new();
        for (register, rule) in
            row.registers().filter(|(register, _)| usize::from(register.0) < COUNT)
        {
            let formula = match rule {
                RegisterRule::SameValue => continue,
                RegisterRule::Undefined => Formula::Undefined,
                RegisterRule::Offset(offset) => Formula::AtFrame(*offset),
                RegisterRule::ValOffset(offset) => Formula::Frame(*offset),
                RegisterRule::Register(other) => Formula::Register(*other, 0),
                RegisterRule::Expression(expression) => Formula::AtExpression(code(expression)?),
                RegisterRule::ValExpression(expression) => Formula::Expression(code(expression)?),
                _ => return None,
            };
            saved.push((*register, formula));
        }
        Some(Self { frame, saved, return_address, is_signal })
    }

    /// The rule for code that has not touched the stack since it was called.
    pub fn of_stub() -> Self {
        let (pushed, saved) = if cfg!(target_arch = "x86_64") {
            (8, vec![(RETURN_ADDRESS, Formula::AtFrame(-8))])
        } else {
            (0, Vec::new())
        };
        let frame = Formula::Register(STACK_POINTER, pushed);
        Self { frame, saved, return_address: RETURN_ADDRESS, is_signal: false }
    }

    /// The rule for arm64's return from a signal handler, which the vDSO has no entry for. The
    /// registers are in `rt_sigframe.uc.uc_mcontext`, with the program counter last.
    pub fn of_signal_return() -> Self {
        let saved =
            (0..=32).map(|number| (Register(number), Formula::AtFrame(i64::from(number) * 8)));
        let frame = Formula::Register(STACK_POINTER, 312);
        Self { frame, saved: saved.collect(), return_address: Register(32), is_signal: true }
    }

    pub fn apply(&self, registers: &Registers, process: &impl Sampled) -> Result<Registers, End> {
        let frame = self.frame.evaluate(registers, None, process)?;
        let mut caller = *registers;
        caller.set(STACK_POINTER, Some(frame));
        for (register, formula) in &self.saved {
            let value = formula.evaluate(registers, Some(frame), process);
            if *register == self.return_address {
                // The C library marks an entry point with an undefined return address.
                if matches!(formula, Formula::Undefined) {
                    return Err(End::Whole);
                }
                value?;
            }
            caller.set(*register, value.ok());
        }
        caller.pc = strip_signature(caller.get(self.return_address).ok_or(End::Truncated)?);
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
        let load = |address| process.word(address).ok_or(End::Needs(address));
        let plus = |base: Option<u64>, offset: &i64| {
            base.map(|base| base.wrapping_add_signed(*offset)).ok_or(End::Truncated)
        };
        match self {
            Self::Undefined => Err(End::Truncated),
            Self::Register(register, offset) => plus(registers.get(*register), offset),
            Self::Frame(offset) => plus(frame, offset),
            Self::AtFrame(offset) => load(plus(frame, offset)?),
            Self::Expression(code) => interpret(code, registers, frame, load),
            Self::AtExpression(code) => load(interpret(code, registers, frame, load)?),
        }
    }
}

fn interpret(
    code: &[u8],
    registers: &Registers,
    frame: Option<u64>,
    load: impl Fn(u64) -> Result<u64, End>,
) -> Result<u64, End> {
    let encoding = Encoding { format: Format::Dwarf32, version: 4, address_size: 8 };
    let mut evaluation =
        gimli::Expression(gimli::EndianSlice::new(code, NativeEndian)).evaluation(encoding);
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
