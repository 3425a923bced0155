//! The facts that hold for a whole run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Group, Note, Place};

/// The first record of a run.
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub host: Host,
    /// The program that did the counting: [`Header::OWN_SOURCE`], `perf stat`, a trace format's name.
    pub source: String,
    /// When counting began.
    pub start: Timestamp,
    pub interval: Duration,
    /// The groups counted for jobs and tasks.
    pub job_groups: Vec<Arc<Group>>,
    /// The groups counted for the node.
    pub node_groups: Vec<Arc<Group>>,
    /// Events that were wanted and cannot be counted here, with the reason. Outputs show `null`.
    pub absent: BTreeMap<String, String>,
    pub notes: Vec<Note>,
}

impl Header {
    pub const OWN_SOURCE: &str = "trident-bpf";
}

/// The machine that was measured: all that a formula may need to know about it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    pub name: String,
    pub boot_id: String,
    pub kernel: String,
    pub arch: String,
    /// The processor as its maker names it.
    pub cpu: String,
    /// The processor as perf's map files identify it: `GenuineIntel-6-55-4`, or the MIDR in hex.
    pub cpu_id: String,
    /// The CPU table that describes it, if there is one.
    pub model: Option<String>,
    /// Logical CPUs online at the start.
    pub cpus: u32,
    pub sockets: u32,
    pub smt: bool,
    /// Further numbers that formulas may name.
    pub constants: BTreeMap<String, f64>,
    /// The devices behind each PCIe stack, by the name of its place.
    #[serde(rename = "stacks", skip_serializing_if = "BTreeMap::is_empty")]
    pub pcie_stacks: BTreeMap<String, Vec<String>>,
}

impl Host {
    /// Whether the same formulas apply to both hosts.
    pub fn has_same_cpu(&self, other: &Self) -> bool {
        (&self.model, self.smt) == (&other.model, other.smt)
    }

    /// Empty unless `place` is a PCIe stack whose devices are known.
    pub fn devices_behind(&self, place: &Place) -> &[String] {
        self.pcie_stacks.get(&place.to_string()).map_or(&[], Vec::as_slice)
    }
}
