//! Opens and creates files on a user's behalf, so that root cannot be misled into using its rights.

mod acl;
pub mod background;
pub mod caller;
pub mod destination;
pub mod outfile;
pub mod rights;
