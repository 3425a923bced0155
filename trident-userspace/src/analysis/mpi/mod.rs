//! What a job's MPI calls add up to.

mod seating;
mod sum;

pub use seating::Seating;
pub use sum::add;
