//! `query` and `export`, on imported recordings. None of this needs privilege.

mod export;
mod fleet;
mod limits;
mod manual;
mod mpi;
mod profiles;
mod refusals;
mod site;
mod tables;
