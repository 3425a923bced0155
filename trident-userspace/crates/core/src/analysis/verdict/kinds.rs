//! What a verdict consists of.

use serde::{Serialize, Serializer};

/// What limits a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    /// As JSON and CSV spell it.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// A few plain words, without a full stop.
    pub(super) fn headline(self) -> &'static str {
        self.words().1
    }

    /// As an item in a list of limits.
    pub(super) fn cause(self) -> &'static str {
        self.words().2
    }

    fn words(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Frontend => ("frontend", "Limited by fetching its code", "fetching code"),
            Self::Speculation => {
                ("speculation", "Limited by wrong guesses in the core", "wrong guesses")
            }
            Self::Compute => ("compute", "Limited by arithmetic", "arithmetic"),
            Self::MemoryLatency => {
                ("memory_latency", "Limited by memory latency", "memory latency")
            }
            Self::MemoryBandwidth => {
                ("memory_bandwidth", "Limited by memory bandwidth", "memory bandwidth")
            }
            Self::IoBandwidth => ("io_bandwidth", "Limited by disk bandwidth", "disk bandwidth"),
            Self::IoLatency => ("io_latency", "Limited by disk latency", "disk latency"),
            Self::RemoteIo => ("remote_io", "Waiting for remote data", "remote data"),
            Self::LockWait => ("lock_wait", "Waiting for locks", "locks"),
            Self::CpuWait => ("cpu_wait", "Waiting for a CPU", "too few CPUs"),
            Self::Underused => ("underused", "Leaving its CPUs unused", "unused CPUs"),
            Self::Idle => ("idle", "Idle", "idleness"),
            Self::Efficient => ("efficient", "Running efficiently", "none"),
            Self::Unknown => ("unknown", "No bottleneck identified", "an unidentified one"),
        }
    }
}

impl Serialize for Bottleneck {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    Low,
    Medium,
    High,
}

impl Confidence {
    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
        }
    }
}

impl Serialize for Confidence {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// A busy wait in MPI, which the bottleneck takes for work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spin {
    Measured,
    /// In a phase or part of a job that spins: calls are summed only for the whole job.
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
    pub(super) fn new(
        bottleneck: Bottleneck,
        evidence: Vec<String>,
        advice: &str,
        confidence: Confidence,
    ) -> Self {
        let (text, advice) = (String::new(), advice.to_owned());
        Self { bottleneck, spin: None, text, evidence, advice, confidence }.retold()
    }

    /// A few plain words, without a full stop.
    pub fn headline(&self) -> &'static str {
        match self.spin {
            Some(Spin::Measured) => "Waiting in MPI",
            Some(Spin::Possible) => "Busy, or waiting in MPI",
            None => self.bottleneck.headline(),
        }
    }

    /// If so, the headline is not the bottleneck's, and the confidence does not apply to it.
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

    /// With one more sentence of evidence.
    pub(in crate::analysis) fn with(mut self, sentence: String) -> Self {
        self.evidence.push(sentence);
        self.retold()
    }

    /// With the text that its other fields make.
    pub(super) fn retold(self) -> Self {
        let (headline, evidence) = (self.headline(), self.evidence.join(" "));
        Self { text: format!("{headline}{}. {evidence} {}", self.qualifier(), self.advice), ..self }
    }
}
