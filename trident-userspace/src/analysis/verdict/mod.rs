//! What limits a job, from its figures and its node's.

mod kinds;

pub use kinds::{Bottleneck, Confidence, Verdict};

pub(super) fn unknown() -> Verdict {
    let evidence = vec!["Too little was measured.".to_owned()];
    Verdict::new(Bottleneck::Unknown, evidence, "Measure for longer.", Confidence::Low)
}
