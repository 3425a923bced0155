//! Where in the code a job ran and waited.

mod balance;
mod calls;
mod evidence;
#[cfg(any(test, feature = "testing"))]
pub mod example;
mod names;
mod origin;
mod overview;
mod places;
mod scale;
mod sum;
#[cfg(test)]
mod tests;
mod views;

pub use balance::{Balance, Spread};
pub use calls::Calls;
pub(super) use evidence::places_sentence;
pub use names::{brief, source};
pub use origin::{Origin, Wait};
pub use overview::Overview;
pub use places::Place;
pub use scale::{Amounts, By, Estimates, Scale};
pub(super) use sum::Limits;
pub use views::{Pruning, Row, View};
