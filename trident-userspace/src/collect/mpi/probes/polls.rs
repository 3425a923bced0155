//! Decides when probes on polls cost too much, and tells a poll's code from the application's.

use std::time::Duration;

use bytemuck::Zeroable;
use trident_ebpf::mpi::{CODE_RANGES, Code};

use crate::collect::process::{Content, Mapping};

/// So many calls a second keep their probes: about 0.5 % of a rank's time…
const RATE: f64 = 2000.0;
/// …and so many more at once.
const BURST: f64 = 5000.0;

/// How the names of MPI's libraries and of its transports start.
const OF_MPI: [&str; 16] = [
    "libmpi",
    "libopen-",
    "libmca_",
    "mca_",
    "libpmi",
    "libevent",
    "libuc",
    "libfabric",
    "libpsm",
    "libibverbs",
    "libmlx",
    "librdmacm",
    "libefa",
    "libcxi",
    "libhcoll",
    "libxpmem",
];
/// Those of the libraries that both it and the application call.
const SHARED: [&str; 4] = ["libc.", "libc-", "libpthread", "librt"];

/// A leaky bucket.
#[derive(Default)]
pub struct Allowance {
    seen: u64,
    owed: f64,
}

impl Allowance {
    /// `calls` is their number so far, and `passed` the time since the last look.
    pub fn is_spent(&mut self, calls: u64, passed: Duration) -> bool {
        let new = calls - std::mem::replace(&mut self.seen, calls);
        self.owed = (self.owed + new as f64 - RATE * passed.as_secs_f64()).max(0.0);
        self.owed > BURST
    }
}

/// Neighbours of one kind become one range. `mappings` are in the order of their addresses.
pub fn code(mappings: &[Mapping]) -> [Code; CODE_RANGES] {
    let is_mpi = |mapping: &Mapping| match &mapping.content {
        Content::File(file) => {
            let name = file.name();
            let is_among = |names: &[&str]| names.iter().any(|start| name.starts_with(start));
            if is_among(&OF_MPI) { Some(true) } else { is_among(&SHARED).then_some(false) }
        }
        Content::Vdso => Some(false),
        Content::Generated => None,
    };
    let range = |run: &[Mapping]| {
        let (start, end) = (run.first()?.addresses.start, run.last()?.addresses.end);
        Some(Code { start, end, is_mpi: is_mpi(&run[0])?.into() })
    };
    // The highest were loaded first, and matter most.
    let mut ranges = mappings.chunk_by(|a, b| is_mpi(a) == is_mpi(b)).rev().filter_map(range);
    std::array::from_fn(|_| ranges.next().unwrap_or_else(Code::zeroed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_of_polls_keeps_its_probes_and_a_loop_does_not() {
        let (mut allowance, second) = (Allowance::default(), Duration::from_secs(1));
        assert!(!allowance.is_spent(4000, second / 20));
        assert!((1..100).all(|seconds| !allowance.is_spent(4000 + 1900 * seconds, second)));
        assert!(allowance.is_spent(4000 + 1900 * 99 + 15_000, second / 20));
    }

    #[test]
    fn the_applications_libraries_lie_outside_every_range() {
        let names = [
            "/app",
            "/l/mca_btl_tcp.so",
            "/l/libopen-pal.so.40",
            "/l/libblas.so",
            "/l/libc.so.6",
            "/l/libmpi.so",
        ];
        let mapping = |(at, name): (u64, &str)| {
            Mapping::new(at * 100..at * 100 + 50, 0, ([8, 1], at), name.as_bytes())
        };
        let code = code(&(1..).zip(names).map(mapping).collect::<Vec<_>>());
        let found: Vec<_> = code[..4].iter().map(|own| (own.start, own.end, own.is_mpi)).collect();
        assert_eq!(found, [(600, 650, 1), (500, 550, 0), (200, 350, 1), (0, 0, 0)]);
    }
}
