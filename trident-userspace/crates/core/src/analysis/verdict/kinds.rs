//! What a verdict consists of.

use serde::Serialize;
use strum::IntoStaticStr;

/// What limits a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, Serialize)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Bottleneck {
    Frontend,
    Speculation,
    Compute,
    MemoryLatency,
    MemoryBandwidth,
    IoBandwidth,
    IoLatency,
    RemoteIo,
    LockWait,
    CpuWait,
    Underused,
    Idle,
    Efficient,
    Unknown,
}

impl Bottleneck {
    /// The name in JSON and CSV.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The headline, and the bottleneck as an item in a list of limits.
    pub(super) fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Frontend => ("Limited by fetching its code", "fetching code"),
            Self::Speculation => ("Limited by wrong guesses in the core", "wrong guesses"),
            Self::Compute => ("Limited by arithmetic", "arithmetic"),
            Self::MemoryLatency => ("Limited by memory latency", "memory latency"),
            Self::MemoryBandwidth => ("Limited by memory bandwidth", "memory bandwidth"),
            Self::IoBandwidth => ("Limited by disk bandwidth", "disk bandwidth"),
            Self::IoLatency => ("Limited by disk latency", "disk latency"),
            Self::RemoteIo => ("Waiting for remote data", "remote data"),
            Self::LockWait => ("Waiting for locks", "locks"),
            Self::CpuWait => ("Waiting for a CPU", "too few CPUs"),
            Self::Underused => ("Leaving its CPUs unused", "unused CPUs"),
            Self::Idle => ("Idle", "idleness"),
            Self::Efficient => ("Running efficiently", "none"),
            Self::Unknown => ("No bottleneck identified", "an unidentified one"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, Serialize)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Confidence {
    Low,
    Medium,
    High,
}

impl Confidence {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// A busy wait in MPI, which the search for the bottleneck mistakes for work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spin {
    Measured,
    /// A phase or part of a job that spins may spin too: calls are summed only for the whole job.
    Possible,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Verdict {
    pub bottleneck: Bottleneck,
    #[serde(skip)]
    pub(super) spin: Option<Spin>,
    /// The headline, the evidence and the advice as one paragraph, which reads on its own.
    pub text: String,
    /// Whole sentences.
    pub evidence: Vec<String>,
    /// What to try.
    pub advice: String,
    pub confidence: Confidence,
}

impl Verdict {
    /// A few plain words, without a full stop.
    pub fn headline(&self) -> &'static str {
        match self.spin {
            Some(Spin::Measured) => "Waiting in MPI",
            Some(Spin::Possible) => "Busy, or waiting in MPI",
            None => self.bottleneck.words().0,
        }
    }

    /// If this is true, the headline is about MPI, and the confidence does not apply to it.
    pub fn is_about_mpi(&self) -> bool {
        self.spin.is_some()
    }

    /// What follows the headline: the confidence in brackets, or nothing.
    pub fn qualifier(&self) -> String {
        if self.bottleneck == Bottleneck::Unknown || self.is_about_mpi() {
            return String::new();
        }
        format!(" ({} confidence)", self.confidence.name())
    }

    /// Adds a sentence of evidence.
    pub(in crate::analysis) fn with(mut self, sentence: String) -> Self {
        self.evidence.push(sentence);
        self.with_text()
    }

    /// Remakes `text` from the other fields.
    pub(super) fn with_text(self) -> Self {
        let (headline, evidence) = (self.headline(), self.evidence.join(" "));
        Self { text: format!("{headline}{}. {evidence} {}", self.qualifier(), self.advice), ..self }
    }
}
