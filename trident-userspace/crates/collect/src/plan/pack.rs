//! Fits events to counters.

use super::Counter;

/// The counters that an event can take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Constraint {
    /// A bit for each general counter.
    pub general: u32,
    pub fixed: Option<u8>,
    /// The event takes a second general counter, for the upper bits of each cycle's count.
    pub paired: bool,
}

impl Constraint {
    pub const ANY: Self = Self { general: u32::MAX, fixed: None, paired: false };
    /// For an uncore event whose constraints are unknown, so that nothing is packed beside it.
    pub const UNKNOWN: Self = Self { general: 0, ..Self::ANY };

    /// The usable counters as bits, with the fixed ones from bit 32. Constrained events need the
    /// lowest general counters, so other users are assumed to hold the highest.
    fn mask(self, general: u32) -> u64 {
        let free = (1 << general.min(32)) - 1;
        u64::from(self.general) & free | self.fixed.map_or(0, |fixed| 1 << (32 + fixed))
    }
}

/// An event that needs a hardware counter.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub counter: Counter,
    pub constraint: Constraint,
}

/// Whether each event can have a counter of its own, by bipartite matching.
pub fn fits<'a>(members: impl IntoIterator<Item = &'a Member>, general: u32) -> bool {
    let masks = |Member { constraint, .. }: &Member| {
        std::iter::repeat_n(constraint.mask(general), 1 + usize::from(constraint.paired))
    };
    let masks: Vec<_> = members.into_iter().flat_map(masks).collect();
    let mut holders = [None; 64];
    (0..masks.len()).all(|event| assign(event, &masks, &mut holders, &mut 0))
}

/// Finds a counter for `event`, and moves other events to other counters if need be.
fn assign(event: usize, masks: &[u64], holders: &mut [Option<usize>; 64], tried: &mut u64) -> bool {
    (0..64).any(|counter| {
        if (masks[event] & !*tried) >> counter & 1 == 0 {
            return false;
        }
        *tried |= 1 << counter;
        let free = holders[counter].is_none_or(|holder| assign(holder, masks, holders, tried));
        if free {
            holders[counter] = Some(event);
        }
        free
    })
}

/// The events of `bundles`, each once.
pub fn union<'a>(bundles: impl IntoIterator<Item = &'a Vec<Member>>) -> Vec<Member> {
    distinct(bundles.into_iter().flatten())
}

/// The first of each set of equal items, in their order.
pub fn distinct<'a, T: Clone + PartialEq + 'a>(items: impl IntoIterator<Item = &'a T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(item) {
            kept.push(item.clone());
        }
    }
    kept
}

/// Puts each bundle, without its `steady` events, into a group that still fits beside `steady`. It
/// picks the first group that grows least by it, or else starts a new group.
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
