//! Replays the seeds, among which are the inputs that once broke a parser.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use trident_fuzz::{Input, TARGETS};

/// There is only one test, because the limits apply to the whole process.
#[test]
fn no_seed_breaks_its_parser() {
    for (resource, limit) in [(Resource::As, 1 << 30), (Resource::Cpu, 10), (Resource::Core, 0)] {
        setrlimit(resource, Rlimit { current: Some(limit), ..getrlimit(resource) }).unwrap();
    }
    let scratch = tempfile::tempdir().unwrap();
    for target in TARGETS {
        let (folder, mut accepted) = (&scratch.path().join(target.name), 0);
        for (name, bytes) in &target.seeds() {
            let outcome = (target.parse)(&Input { bytes, folder, with_slow_checks: true });
            println!("{}/{name}: {:?}", target.name, outcome.as_ref().map_err(ToString::to_string));
            accepted += usize::from(outcome.is_ok());
        }
        assert!(accepted > 0, "the target {} accepts none of its seeds", target.name);
    }
}
