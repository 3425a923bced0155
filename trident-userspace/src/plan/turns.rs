//! The order in which the rotating groups count.

use super::{Counter, defaults::level_1_events, resolve::Resolver};
use crate::{catalog::Table, model::Host};

/// One round, by the groups' places in `rotating`. Intel's files add so many groups that level 1,
/// on which the verdict rests, would seldom count: there its groups get every other turn.
pub fn round(
    resolver: &Resolver,
    host: &Host,
    table: &Table,
    rotating: &[Vec<Counter>],
) -> Vec<usize> {
    let has_deeper_levels = table.collect.iter().any(|name| name.starts_with("tma_"));
    let mut wanted =
        if has_deeper_levels { level_1_events(resolver, host, table) } else { Vec::new() };
    let (mut first, mut others): (Vec<usize>, Vec<usize>) = (vec![], (0..rotating.len()).collect());
    let has = |group: usize, event: &str| rotating[group].iter().any(|c| c.series.event == event);
    // A ratio is taken from the group that holds most of its events.
    while let Some((_, group)) = (others.iter().rev())
        .map(|group| (wanted.iter().filter(|event| has(*group, event)).count(), *group))
        .filter(|(held, _)| *held > 0)
        .max_by_key(|(held, _)| *held)
    {
        wanted.retain(|event| !has(group, event));
        others.retain(|other| *other != group);
        first.push(group);
    }
    if first.is_empty() || first.len() >= others.len() {
        return (0..rotating.len()).collect();
    }
    first.into_iter().cycle().zip(others).flat_map(<[usize; 2]>::from).collect()
}
