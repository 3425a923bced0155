//! The names that perf knows on every machine, and their numbers in `linux/perf_event.h`.

use trident_core::model::sched;

pub const HARDWARE_TYPE: u32 = 0;
pub const TRACEPOINT_TYPE: u32 = 2;
const CACHE_TYPE: u32 = 3;

pub const CYCLES: u64 = 0;
pub const INSTRUCTIONS: u64 = 1;
pub const REF_CYCLES: u64 = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generic {
    /// The kernel maps this type and config to an event of the core PMU.
    Hardware(u32, u64),
    Software(u64),
    /// The switch program takes this series from the scheduler, at no cost.
    Sched(&'static str),
    /// Known to perf, but not a counter here, for this reason.
    Unsupported(&'static str),
}

const fn hardware(config: u64) -> Generic {
    Generic::Hardware(HARDWARE_TYPE, config)
}

const NAMES: &[(&[&str], Generic)] = &[
    (&["cycles", "cpu-cycles"], hardware(CYCLES)),
    (&["instructions"], hardware(INSTRUCTIONS)),
    (&["cache-references"], hardware(2)),
    (&["cache-misses"], hardware(3)),
    (&["branches", "branch-instructions"], hardware(4)),
    (&["branch-misses"], hardware(5)),
    (&["bus-cycles"], hardware(6)),
    (&["stalled-cycles-frontend", "idle-cycles-frontend"], hardware(7)),
    (&["stalled-cycles-backend", "idle-cycles-backend"], hardware(8)),
    (&["ref-cycles"], hardware(REF_CYCLES)),
    (&["page-faults", "faults"], Generic::Software(2)),
    (&["minor-faults"], Generic::Software(5)),
    (&["major-faults"], Generic::Software(6)),
    (&["alignment-faults"], Generic::Software(7)),
    (&["emulation-faults"], Generic::Software(8)),
    (&["dummy"], Generic::Software(9)),
    (&["cgroup-switches"], Generic::Software(11)),
    (&[sched::CPU_TIME, "task-clock", "cpu-clock"], Generic::Sched(sched::CPU_TIME)),
    (&[sched::SWITCHES, "cs"], Generic::Sched(sched::SWITCHES)),
    (&[sched::MIGRATIONS, "migrations"], Generic::Sched(sched::MIGRATIONS)),
    (&[sched::RUN_QUEUE_TIME], Generic::Sched(sched::RUN_QUEUE_TIME)),
    (&[sched::IO_WAIT_TIME], Generic::Sched(sched::IO_WAIT_TIME)),
    (
        &["duration_time", "user_time", "system_time"],
        Generic::Unsupported("it is perf's own clock; elapsed and CPU time are always reported"),
    ),
];

/// Each list is in the order of the kernel's numbers, with perf's usual spelling first.
const CACHES: [&[&str]; 7] = [
    &["L1-dcache", "l1-d", "l1d", "L1-data"],
    &["L1-icache", "l1-i", "l1i", "L1-instruction"],
    &["LLC", "L2"],
    &["dTLB", "d-tlb", "Data-TLB"],
    &["iTLB", "i-tlb", "Instruction-TLB"],
    &["branch", "bpu", "btb", "bpc"],
    &["node"],
];
const OPERATIONS: [&[&str]; 3] = [
    &["loads", "load", "read"],
    &["stores", "store", "write"],
    &["prefetches", "prefetch", "speculative-read", "speculative-load"],
];
const RESULTS: [&[&str]; 2] = [&["refs", "Reference", "ops", "access"], &["misses", "miss"]];

/// Looks up a name, in any letter case.
pub fn find(name: &str) -> Option<Generic> {
    let named = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
    NAMES.iter().find(|(names, _)| named(names)).map(|(_, event)| *event).or_else(|| cache(name))
}

/// The usual spellings, for suggestions.
pub fn names() -> impl Iterator<Item = String> {
    let caches = CACHES.iter().flat_map(|cache| {
        OPERATIONS.iter().flat_map(|operation| {
            [operation[0].to_owned(), format!("{}-misses", operation[1])]
                .map(|suffix| format!("{}-{suffix}", cache[0]))
        })
    });
    NAMES.iter().flat_map(|(names, _)| names.iter().map(|name| (*name).to_owned())).chain(caches)
}

/// Parses `CACHE[-OPERATION][-RESULT]`. The defaults are loads and accesses.
fn cache(name: &str) -> Option<Generic> {
    let name = format!("{name}-");
    let (cache, rest) = word(&CACHES, &name)?;
    let (operation, rest) = word(&OPERATIONS, rest).unwrap_or((0, rest));
    let (result, rest) = word(&RESULTS, rest).unwrap_or((0, rest));
    rest.is_empty().then_some(Generic::Hardware(CACHE_TYPE, cache | operation << 8 | result << 16))
}

/// The index of the word that `text` starts with, and the text after the word's hyphen.
fn word<'a>(words: &[&[&str]], text: &'a str) -> Option<(u64, &'a str)> {
    let after = |spelling: &&str| {
        let (head, rest) = text.split_at_checked(spelling.len())?;
        rest.strip_prefix('-').filter(|_| head.eq_ignore_ascii_case(spelling))
    };
    (0..).zip(words).find_map(|(number, word)| Some((number, word.iter().find_map(after)?)))
}
