//! Evaluates a formula, and reports which events the value depends on.

use super::{EventId, Formula, Operator};

/// The values of a formula's leaves. `None` means that a leaf was not measured.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub constant: &'a dyn Fn(&str) -> Option<f64>,
    pub event: &'a dyn Fn(EventId) -> Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome<'a> {
    /// Not a number after a division by zero.
    pub value: f64,
    /// Whether the value stays the same when every event's count is scaled by the same factor.
    pub is_ratio: bool,
    /// The events of the alternatives that were taken, each once.
    pub events: Vec<EventId>,
    /// Why the formula itself is only approximate.
    pub estimate: Option<&'a str>,
}

/// What kept a formula from having a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing<'a> {
    Event(EventId),
    Constant(&'a str),
    NotMeasured(&'a str),
}

/// A value, and the power of the event counts to which it is proportional.
#[derive(Clone, Copy)]
struct Quantity {
    value: f64,
    degree: i32,
}

impl Formula {
    pub fn evaluate(&self, inputs: Inputs) -> Result<Outcome<'_>, Missing<'_>> {
        let mut outcome = Outcome::default();
        let Quantity { value, degree } = self.walk(inputs, &mut outcome)?;
        Ok(Outcome { value, is_ratio: degree == 0, ..outcome })
    }

    fn walk<'a>(&'a self, inputs: Inputs, used: &mut Outcome<'a>) -> Result<Quantity, Missing<'a>> {
        match self {
            Self::Number(value) => Ok(Quantity { value: *value, degree: 0 }),
            Self::Constant(name) => {
                let value = (inputs.constant)(name).ok_or(Missing::Constant(name))?;
                Ok(Quantity { value, degree: 0 })
            }
            Self::Event(event) => {
                let value = (inputs.event)(*event).ok_or(Missing::Event(*event))?;
                if !used.events.contains(event) {
                    used.events.push(*event);
                }
                Ok(Quantity { value, degree: 1 })
            }
            Self::Binary(operator, operands) => {
                let [left, right] = &**operands;
                Ok(operator.apply(left.walk(inputs, used)?, right.walk(inputs, used)?))
            }
            Self::If(operands) => {
                let [condition, then, otherwise] = &**operands;
                let holds = condition.walk(inputs, used)?.value != 0.0;
                if holds { then } else { otherwise }.walk(inputs, used)
            }
            Self::First(alternatives) => {
                let (events, estimate) = (used.events.len(), used.estimate);
                let mut preferred = None;
                for alternative in alternatives {
                    match alternative.walk(inputs, used) {
                        Ok(quantity) => return Ok(quantity),
                        Err(missing) => preferred = preferred.or(Some(missing)),
                    }
                    used.events.truncate(events);
                    used.estimate = estimate;
                }
                Err(preferred.unwrap_or(Missing::NotMeasured("it has no formula")))
            }
            Self::Estimate(reason, formula) => {
                used.estimate.get_or_insert(reason);
                formula.walk(inputs, used)
            }
            Self::NotMeasured(reason) => Err(Missing::NotMeasured(reason)),
        }
    }
}

impl Operator {
    fn apply(self, left: Quantity, right: Quantity) -> Quantity {
        let (a, b) = (left.value, right.value);
        let value = match self {
            // `max(0 / 0, 0)` must not pass for a measured zero.
            _ if a.is_nan() || b.is_nan() => f64::NAN,
            Self::Divide if b == 0.0 => f64::NAN,
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            Self::Less => f64::from(a < b),
            Self::Greater => f64::from(a > b),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
        };
        let degree = match self {
            Self::Multiply => left.degree + right.degree,
            Self::Divide => left.degree - right.degree,
            _ if left.degree == 0 => right.degree,
            _ => left.degree,
        };
        Quantity { value, degree }
    }
}
