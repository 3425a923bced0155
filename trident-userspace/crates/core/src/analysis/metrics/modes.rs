//! Events that count in only some modes of the CPU, as `cycles:u` and `cycles:k` do.

use crate::{formula::EventId, model::SeriesKind};

/// One series that a formula may name.
pub(super) struct Count {
    pub event: EventId,
    pub modes: Modes,
    pub kind: SeriesKind,
    pub group: usize,
    pub of_core: bool,
    pub coverage: f64,
    /// The count scaled to the whole span, or NaN if its group never ran.
    pub value: f64,
}

/// The modifiers that decide what is counted, as bits. Others, such as `p` and `D`, decide how.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Modes(u8);

/// The modifiers in the order of their bits. Lower bits are tried first: user before kernel.
const LETTERS: &str = "uHGIkh";
const USER: u8 = 1;
const KERNEL: u8 = 1 << 4;
const HYPERVISOR: u8 = 1 << 5;

impl Modes {
    pub const ALL: Self = Self(0);

    pub fn of(modifiers: &str) -> Self {
        let bits = modifiers.chars().filter_map(|letter| LETTERS.find(letter));
        Self(bits.fold(0, |all, bit| all | 1 << bit)).merged()
    }

    /// User and kernel mode together are all that a program runs in.
    fn merged(self) -> Self {
        let is_whole = self.0 & (USER | KERNEL) == USER | KERNEL;
        if is_whole { Self(self.0 & !(USER | KERNEL | HYPERVISOR)) } else { self }
    }
}

/// Adds the whole count of each event that was counted in user and kernel mode apart.
pub(super) fn add_sums(counts: &mut Vec<Count>) {
    let mut sums = Vec::new();
    for user in counts.iter().filter(|count| count.modes.0 & USER != 0) {
        let other = Modes(user.modes.0 & !USER | KERNEL);
        let modes = Modes(user.modes.0 | KERNEL).merged();
        let alike = |modes| {
            counts.iter().filter(move |count| {
                (count.event, count.kind, count.modes) == (user.event, user.kind, modes)
            })
        };
        let kernel = alike(other).min_by_key(|count| count.group != user.group);
        if let Some(kernel) = kernel.filter(|_| alike(modes).next().is_none()) {
            let (value, coverage) = (user.value + kernel.value, user.coverage.min(kernel.coverage));
            // A sum over two groups belongs to neither, so no ratio treats it as exact.
            let group =
                if kernel.group == user.group { user.group } else { usize::MAX - sums.len() };
            sums.push(Count { modes, group, coverage, value, ..*user });
        }
    }
    counts.extend(sums);
}
