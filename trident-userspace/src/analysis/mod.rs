//! analysis

pub mod metrics;
