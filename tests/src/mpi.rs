//! A job's `mpi` object in the JSON output.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};

#[derive(Debug, Deserialize)]
pub struct Mpi {
    pub library: Option<String>,
    pub world_size: Option<u32>,
    pub messages_sent: Option<u64>,
    pub bytes_sent: Option<u64>,
    pub application_instructions: Option<u64>,
    pub instructions_per_byte: Option<f64>,
    pub instructions_per_message: Option<f64>,
    pub load_balance: Option<f64>,
    pub communication_efficiency: Option<f64>,
    pub perturbation: Option<f64>,
    pub estimated: bool,
    pub notes: Vec<Note>,
    pub ranks: Vec<Rank>,
}

#[derive(Debug, Deserialize)]
pub struct Note {
    pub code: String,
    pub text: String,
}

#[derive(Debug, Deserialize)]
pub struct Rank {
    pub rank: u32,
    pub host: String,
    pub pid: u32,
    pub fate: String,
    pub since: Option<String>,
    pub probed: bool,
    pub estimated: bool,
    pub messages_sent: u64,
    /// The bytes of the messages whose size is known, or zero if there are none.
    #[serde(deserialize_with = "zero_if_null")]
    pub bytes_sent: u64,
    pub application_instructions: Option<u64>,
    pub application_seconds: f64,
    pub mpi_seconds: f64,
    pub mpi_instructions: Option<u64>,
    pub untraced_calls: u64,
    pub metrics: BTreeMap<String, Option<f64>>,
    pub peers: Vec<Peer>,
    pub operations: Vec<Operation>,
}

#[derive(Debug, Deserialize)]
pub struct Operation {
    pub name: String,
    pub calls: u64,
    pub messages: u64,
    pub bytes: u64,
    pub unknown_sizes: u64,
    pub seconds: f64,
    pub estimated: bool,
    pub sizes: Vec<Size>,
    pub peers: Vec<Peer>,
}

#[derive(Debug, Deserialize)]
pub struct Size {
    pub min_bytes: u64,
    pub max_bytes: u64,
    pub messages: u64,
    pub bytes: u64,
}

#[derive(Debug, Deserialize)]
pub struct Peer {
    pub rank: Option<u32>,
    pub messages: u64,
    pub bytes: u64,
}

fn zero_if_null<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// Point-to-point messages and bytes, by sender and by receiver if that is known.
pub type Matrix = BTreeMap<(u32, Option<u32>), (u64, u64)>;

impl Mpi {
    pub fn matrix(&self) -> Matrix {
        let rows = self.ranks.iter().flat_map(|from| {
            from.peers.iter().map(|to| ((from.rank, to.rank), (to.messages, to.bytes)))
        });
        rows.collect()
    }

    /// The text of the note with this code, which must exist.
    #[track_caller]
    pub fn note(&self, code: &str) -> &str {
        let note = self.notes.iter().find(|note| note.code == code);
        &note.unwrap_or_else(|| panic!("no {code} in {:?}", self.notes)).text
    }

    /// The codes of the notes, except the one that depends on whether the machine has a PMU.
    pub fn codes(&self) -> Vec<&str> {
        let codes = self.notes.iter().map(|note| note.code.as_str());
        codes.filter(|&code| code != "mpi_no_instructions").collect()
    }

    /// Checks that `size` ranks were each measured from start to end, and that there are no notes.
    #[track_caller]
    pub fn assert_whole(&self, size: u32) {
        assert!(self.codes().is_empty(), "{:?}", self.notes);
        let found = self.ranks.iter().map(|rank| (rank.rank, &*rank.fate, rank.since.as_deref()));
        let expected = (0..size).map(|rank| (rank, "finalized", None));
        assert_eq!(found.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
        assert_eq!(self.world_size, Some(size));
        assert!(!self.ranks.iter().any(|rank| rank.probed));
    }
}

impl Rank {
    #[track_caller]
    pub fn operation(&self, name: &str) -> &Operation {
        let found = self.operations.iter().find(|operation| operation.name == name);
        found.unwrap_or_else(|| panic!("no {name} in {:?}", self.operations))
    }

    pub fn calls(&self, name: &str) -> u64 {
        let named = self.operations.iter().filter(|operation| operation.name == name);
        named.map(|operation| operation.calls).sum()
    }
}
