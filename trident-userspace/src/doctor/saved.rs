//! A validation as a file that a user can send, and that a test replays.
//!
//! The file must reveal nothing about the site, so each field is chosen here. It holds no name of a
//! host, a user or a device, no path and no free text.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use trident_core::model::Host;

use super::Kernel;
use super::counts::Counts;
use super::judge::Outcome;

/// Rises only if a key changes its meaning.
const SCHEMA: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Saved {
    schema: u32,
    version: String,
    pub(super) cpu: Cpu,
    pub(super) kernels: Vec<SavedKernel>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Cpu {
    pub id: String,
    name: String,
    /// The name of the CPU table that was used.
    model: Option<String>,
    pub cpus: u32,
    pub sockets: u32,
    pub smt: bool,
    pub constants: BTreeMap<String, f64>,
    kernel_release: String,
    watchdog: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SavedKernel {
    pub kernel: Kernel,
    pub checks: Vec<Outcome>,
    #[serde(flatten)]
    pub counts: Counts,
}

impl Saved {
    pub(super) fn new(host: &Host, watchdog: bool) -> Self {
        // Whoever builds a kernel may put the host's name into its release.
        let short_name = host.name.split('.').next().unwrap_or_default();
        let number = host.kernel.chars().take_while(|c| c.is_ascii_digit() || *c == '.');
        let kernel_release =
            if host.kernel.contains(short_name) { number.collect() } else { host.kernel.clone() };
        let cpu = Cpu {
            id: host.cpu_id.clone(),
            name: host.cpu.clone(),
            model: host.model.clone(),
            cpus: host.cpus,
            sockets: host.sockets,
            smt: host.smt,
            constants: host.constants.clone(),
            kernel_release,
            watchdog,
        };
        let version = env!("CARGO_PKG_VERSION").to_owned();
        Self { schema: SCHEMA, version, cpu, kernels: Vec::new() }
    }
}
