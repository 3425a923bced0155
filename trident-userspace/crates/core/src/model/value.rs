//! A derived value, with how far it can be trusted.

use std::borrow::Cow;

/// Why a value is estimated or absent, as a phrase for the user.
pub type Reason = Cow<'static, str>;

/// A number that was measured, estimated or not measured at all, which is not the same as zero.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Measured(f64),
    Estimated(f64, Reason),
    Absent(Reason),
}

impl Value {
    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Measured(number) | Self::Estimated(number, _) => Some(*number),
            Self::Absent(_) => None,
        }
    }
}
