//! Opens and creates files on a user's behalf, so that root cannot be misled into using its rights.

pub mod background;
pub mod caller;
pub mod destination;
mod os;
pub mod outfile;
pub mod rights;
