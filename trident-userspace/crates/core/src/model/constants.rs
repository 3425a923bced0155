//! Names in `Host::constants` that change how a run's counts are to be read.

/// The number of core and uncore PMUs that the kernel offers.
pub const HARDWARE_PMUS: &str = "hardware_pmus";
/// Present if some of the core's events run but stay at zero, as under some hypervisors.
pub const FILTERED_EVENTS: &str = "filtered_events";
/// Present in a rehearsal, so that no value derived from one is shown as measured.
pub const REHEARSAL: &str = "rehearsal";
/// Present if an imported tool scaled its counts before it printed them.
pub const MULTIPLEXED: &str = "multiplexed";
