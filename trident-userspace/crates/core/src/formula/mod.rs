//! The language in which CPU tables define metrics. `docs/metrics.md` describes it for users.
//!
//! Names are bound while parsing, so a formula is a tree whose leaves are numbers, constants and
//! events, and evaluating it compares no event names.

mod evaluate;
mod parse;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use evaluate::{Inputs, Missing, Outcome};
pub use parse::{Name, parse};

/// An event, as numbered by whoever binds the names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventId(pub usize);

#[derive(Clone, Debug, PartialEq)]
pub enum Formula {
    Number(f64),
    Constant(Arc<str>),
    Event(EventId),
    Binary(Operator, Box<[Formula; 2]>),
    /// A condition that names no event, its value when that is not zero, and its value otherwise.
    If(Box<[Formula; 3]>),
    /// The first alternative whose events were all counted.
    First(Vec<Formula>),
    /// A formula that is only approximate, with the reason.
    Estimate(Arc<str>, Box<Formula>),
    /// A value that cannot be derived, with the reason.
    NotMeasured(Arc<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Less,
    Greater,
    Min,
    Max,
}

impl Formula {
    fn operands(&self) -> &[Self] {
        match self {
            Self::Binary(_, operands) => &**operands,
            Self::If(operands) => &**operands,
            Self::First(alternatives) => alternatives,
            Self::Estimate(_, formula) => std::slice::from_ref(formula),
            Self::Number(_) | Self::Constant(_) | Self::Event(_) | Self::NotMeasured(_) => &[],
        }
    }

    /// The events that the formula names, taking only the first alternative of each `first()`.
    pub fn preferred_events(&self) -> Vec<EventId> {
        match self {
            Self::Event(event) => vec![*event],
            Self::First(all) => all.first().map(Self::preferred_events).unwrap_or_default(),
            _ => self.operands().iter().flat_map(Self::preferred_events).collect(),
        }
    }

    /// How many numbers, names and operations the formula has.
    pub fn size(&self) -> usize {
        1 + self.operands().iter().map(Self::size).sum::<usize>()
    }

    fn names_an_event(&self) -> bool {
        matches!(self, Self::Event(_)) || self.operands().iter().any(Self::names_an_event)
    }
}
