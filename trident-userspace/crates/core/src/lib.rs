//! What is measured, and what is derived from it. It reads no file and makes no system call but to
//! load a user's tables.

pub mod analysis;
pub mod catalog;
pub mod formula;
pub mod model;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
