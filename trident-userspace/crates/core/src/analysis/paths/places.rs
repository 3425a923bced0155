//! Places: the user's functions, each with the time of the libraries and the kernel that it called.

use indexmap::IndexMap;

use super::calls::is_inner;
use super::origin::Wait;
use super::{Amounts, By, Calls, Estimates, source};
use crate::model::profile::{Frame, FrameKind, Weight};

#[derive(Clone, Debug)]
pub struct Place<'a> {
    pub function: &'a Frame,
    /// The line with the largest amount, and the innermost loop around it.
    pub line: Option<&'a Frame>,
    pub in_loop: Option<&'a Frame>,
    /// The call into a library or the kernel that has over half of the place's amount.
    pub callee: Option<&'a Frame>,
    pub amounts: Amounts,
    /// The place's share of everything that was ranked.
    pub share: f64,
    pub estimates: Estimates,
    pub(super) weight: Weight,
    pub(super) paths: Vec<usize>,
}

impl<'a> Place<'a> {
    /// The frame that locates the place most precisely.
    pub fn position(&self) -> &'a Frame {
        let own_loop =
            self.in_loop.filter(|frame| frame.name == self.function.name && frame.line != 0);
        self.line.or(own_loop).unwrap_or(self.function)
    }

    pub fn source(&self) -> String {
        source(self.position())
    }
}

#[derive(Default)]
struct Group {
    weight: Weight,
    paths: Vec<usize>,
}

impl<'a> Calls<'a> {
    /// The `most` largest places. If `waits` is not empty, only waits of those kinds count. Running
    /// time is grouped by function, and blocked time by line.
    pub(super) fn places(&self, by: By, waits: &[Wait], most: usize) -> Vec<Place<'a>> {
        let size = |weight: &Weight| self.scale.amounts(weight).by(by);
        let kinds = if waits.is_empty() { Vec::new() } else { self.waits() };
        let fits = |at: usize| {
            kinds.get(at).is_none_or(|wait| wait.is_some_and(|wait| waits.contains(&wait)))
        };
        let mut groups: IndexMap<_, Group> = IndexMap::new();
        let mut whole = 0.0;
        for (at, weight) in self.ended.iter().enumerate() {
            if size(weight) <= 0.0 || !fits(at) {
                continue;
            }
            whole += size(weight);
            let anchor = self.anchors[at];
            if self.frame(anchor).kind == FrameKind::Mark {
                continue;
            }
            let function = self.upwards(anchor).find(|up| !is_inner(self.frame(*up)));
            let line = (by == By::Blocked).then(|| self.function(anchor));
            let group =
                groups.entry((self.function(function.unwrap_or(anchor)), line)).or_default();
            group.weight += weight;
            group.paths.push(at);
        }
        groups.sort_by(|_, a, _, b| size(&b.weight).total_cmp(&size(&a.weight)));
        let callees = self.callees();
        let place = |((function, _), Group { weight, paths }): ((usize, _), Group)| {
            let sized = || paths.iter().map(|at| (*at, size(&self.ended[*at])));
            let anchor = largest(sized(), |at| Some(self.function(self.anchors[at])));
            let anchor = self.anchors[anchor.map_or(paths[0], |(at, _)| at)];
            let callee = largest(sized(), |at| Some(self.function(callees[at]?)));
            let callee = callee.filter(|(_, sum)| *sum > size(&weight) / 2.0);
            // A thread is preempted in an interrupt, which is not something that it called.
            let callee = (callee.and_then(|(at, _)| Some(self.frame(callees[at]?))))
                .filter(|callee| by != By::RunQueue || callee.kind != FrameKind::Kernel);
            let frames = self.upwards(anchor).map(|up| self.frame(up));
            Place {
                function: &self.profile.frames[function],
                line: Some(self.frame(anchor)).filter(|frame| frame.kind == FrameKind::Line),
                in_loop: (frames.take_while(|frame| frame.kind != FrameKind::Function))
                    .find(|frame| frame.kind == FrameKind::Loop),
                callee,
                amounts: self.scale.amounts(&weight),
                share: size(&weight) / whole,
                estimates: self.scale.estimates(&weight),
                weight,
                paths,
            }
        };
        groups.into_iter().take(most).map(place).collect()
    }

    /// For each path, the first frame below its anchor.
    fn callees(&self) -> Vec<Option<usize>> {
        let mut callees: Vec<Option<usize>> = Vec::with_capacity(self.ended.len());
        for (at, anchor) in self.anchors.iter().enumerate() {
            let parent = self.parent(at).filter(|_| *anchor != at);
            callees.push(parent.map(|parent| callees[parent].unwrap_or(at)));
        }
        callees
    }

    /// For each path, the time blocked in each kind of wait, including the paths beneath it.
    pub(super) fn waited(&self) -> Vec<[u64; Wait::EACH.len()]> {
        let mut waited = vec![[0_u64; Wait::EACH.len()]; self.ended.len()];
        for (at, wait) in self.waits().into_iter().enumerate().rev() {
            if let Some(wait) = wait {
                let sum = &mut waited[at][wait as usize];
                *sum = sum.saturating_add(self.ended[at].blocked_ns);
            }
            if let Some(parent) = self.parent(at) {
                waited[parent] = std::array::from_fn(|kind| {
                    waited[parent][kind].saturating_add(waited[at][kind])
                });
            }
        }
        waited
    }

    fn waits(&self) -> Vec<Option<Wait>> {
        let of_frames: Vec<_> = self.profile.frames.iter().map(Wait::of).collect();
        let mut waits: Vec<Option<Wait>> = Vec::with_capacity(self.ended.len());
        for path in &self.profile.paths {
            waits.push(path.parent.and_then(|up| waits[up.0]).or(of_frames[path.frame.0]));
        }
        waits
    }
}

/// Groups `paths` by `key`, and returns the first path and the sum of the largest group.
fn largest(
    paths: impl Iterator<Item = (usize, f64)>,
    key: impl Fn(usize) -> Option<usize>,
) -> Option<(usize, f64)> {
    let mut sums = IndexMap::new();
    for (key, (at, size)) in paths.filter_map(|path| Some((key(path.0)?, path))) {
        sums.entry(key).or_insert((at, 0.0)).1 += size;
    }
    sums.into_values().max_by(|a, b| a.1.total_cmp(&b.1))
}
