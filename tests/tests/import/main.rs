//! `trident-bpf import`, read back through the recording's SQL views. It needs no privilege.

mod checks;
mod errors;
mod forms;
mod limits;
mod recordings;

use trident_tests::Imported;
