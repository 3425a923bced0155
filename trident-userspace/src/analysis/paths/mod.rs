//! Where in the code a job ran and waited.

mod runs;
mod sum;

pub(super) use runs::Profiles;
pub(super) use sum::Limits;
