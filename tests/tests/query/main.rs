//! `query` and `export`, on imported recordings. None of this needs privilege.

mod export;
mod fleet;
mod formats;
mod limits;
mod manual;
mod mpi;
mod paths;
mod profiles;
mod refusals;
mod site;
mod tables;
