//! Fits events to counters.

use super::Counter;

/// The counters that an event can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seats {
    /// A bit for each general counter.
    pub general: u32,
    pub fixed: Option<u8>,
    /// It takes a second general counter, which holds the upper bits of each cycle's count.
    pub paired: bool,
}

impl Seats {
    pub const ANY: Self = Self { general: u32::MAX, fixed: None, paired: false };
    /// For an uncore event whose constraints are unknown, so that nothing is packed beside it.
    pub const UNKNOWN: Self = Self { general: 0, ..Self::ANY };

    /// Fixed counters come above the general ones. An event that is tied to some counters is tied
    /// to the lowest, so those that others hold are taken to be the highest.
    fn mask(self, general: u32) -> u64 {
        let free = (1 << general.min(32)) - 1;
        u64::from(self.general) & free | self.fixed.map_or(0, |fixed| 1 << (32 + fixed))
    }
}

/// An event that needs a hardware counter.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub counter: Counter,
    pub seats: Seats,
}

/// Whether each event can have a counter of its own, by bipartite matching.
pub fn fits<'a>(members: impl IntoIterator<Item = &'a Member>, general: u32) -> bool {
    let seats = |Member { seats, .. }: &Member| {
        std::iter::repeat_n(seats.mask(general), 1 + usize::from(seats.paired))
    };
    let masks: Vec<_> = members.into_iter().flat_map(seats).collect();
    let mut holders = [None; 64];
    (0..masks.len()).all(|event| seat(event, &masks, &mut holders, &mut 0))
}

/// Finds `event` a counter, moving others on if need be.
fn seat(event: usize, masks: &[u64], holders: &mut [Option<usize>; 64], tried: &mut u64) -> bool {
    (0..64).any(|counter| {
        if (masks[event] & !*tried) >> counter & 1 == 0 {
            return false;
        }
        *tried |= 1 << counter;
        let free = holders[counter].is_none_or(|holder| seat(holder, masks, holders, tried));
        if free {
            holders[counter] = Some(event);
        }
        free
    })
}

/// The members of `bundles`, each once.
pub fn union<'a>(bundles: impl IntoIterator<Item = &'a Vec<Member>>) -> Vec<Member> {
    let mut members = Vec::new();
    for member in bundles.into_iter().flatten() {
        if !members.contains(member) {
            members.push(member.clone());
        }
    }
    members
}

/// Puts each bundle, whole but for what is in `steady`, into one of `groups` that has room for it
/// beside `steady`: the first of those that already hold most of it, or else a new one.
pub fn pack(
    mut bundles: Vec<Vec<Member>>,
    steady: &[Member],
    general: u32,
    groups: &mut Vec<Vec<Member>>,
) {
    for bundle in &mut bundles {
        bundle.retain(|member| !steady.contains(member));
    }
    bundles.sort_by_key(|bundle| std::cmp::Reverse(bundle.len()));
    for bundle in bundles {
        let holds = |group: &Vec<Member>| bundle.iter().all(|member| group.contains(member));
        if bundle.is_empty() || groups.iter().any(holds) {
            continue;
        }
        let joined = groups.iter().map(|group| union([group, &bundle])).enumerate();
        let roomy = joined.filter(|(_, group)| fits(steady.iter().chain(group), general));
        match roomy.min_by_key(|(index, group)| group.len() - groups[*index].len()) {
            Some((index, group)) => groups[index] = group,
            None => groups.push(union([&bundle])),
        }
    }
}

pub fn counters(members: Vec<Member>) -> Vec<Counter> {
    members.into_iter().map(|member| member.counter).collect()
}
