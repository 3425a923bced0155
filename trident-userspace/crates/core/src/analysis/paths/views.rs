//! The three views of a profile. Each is built from its largest rows down, so its cost depends on
//! how many rows are shown.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use indexmap::IndexMap;
use serde::Serialize;

use super::calls::is_inner;
use super::{Amounts, By, Calls, Estimates, Wait};
use crate::model::profile::{Frame, FrameKind, Weight};

/// The hot path ends before a step with less than this share of the whole.
pub(super) const MIN_HOT: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum View {
    /// From each entry point down to what it called
    TopDown,
    /// From each function up to what called it
    BottomUp,
    /// Each function, with its loops and lines
    Flat,
}

/// What is left out of a view.
#[derive(Clone, Copy)]
pub struct Pruning<'a> {
    /// A row is kept if it has `least` of the whole by any of these. The first sets the order.
    pub by: &'a [By],
    pub least: f64,
    /// At most this many rows are kept, the largest ones.
    pub rows: usize,
    pub levels: usize,
}

/// Rows come in the order of reading: each is followed by those beneath it.
#[derive(Debug)]
pub struct Row<'a> {
    pub depth: usize,
    pub frame: &'a Frame,
    /// The line of the call between this row and the row above, if there is just one such line.
    pub called_at: Option<&'a Frame>,
    /// In the bottom-up view, both amounts are those of the function at depth 0, when it was called
    /// by way of this row.
    pub inclusive: Amounts,
    pub exclusive: Amounts,
    /// The metrics of the inclusive samples in the top-down view, and otherwise of the exclusive.
    pub estimates: Estimates,
    /// In the top-down view, the kind of wait with the most blocked time. `None` is any other kind.
    pub wait: Option<Wait>,
    /// How many of the row's direct children are left out.
    pub pruned: usize,
    hot: [bool; By::EACH.len()],
}

impl Row<'_> {
    pub fn is_hot(&self, by: By) -> bool {
        self.hot[by as usize]
    }
}

impl View {
    /// Picks the value by which this view ranks a row.
    pub fn leading<T>(self, inclusive: T, exclusive: T) -> T {
        if self == Self::TopDown { inclusive } else { exclusive }
    }
}

/// A row while the view is being built.
#[derive(Default)]
struct Branch {
    frame: usize,
    depth: usize,
    called_at: Option<usize>,
    inclusive: Weight,
    exclusive: Weight,
    waited: [u64; Wait::EACH.len()],
    /// The paths whose values the row sums, each with the ancestor that the row shows.
    members: Vec<(usize, usize)>,
    hot: [bool; By::EACH.len()],
    children: std::ops::Range<usize>,
    shown: bool,
}

impl Branch {
    fn wait(&self) -> Option<Wait> {
        let other = self.waited.into_iter().fold(self.inclusive.blocked_ns, u64::saturating_sub);
        let (wait, most) = Wait::EACH.into_iter().zip(self.waited).max_by_key(|(_, time)| *time)?;
        (most > other).then_some(wait)
    }
}

/// The children of one branch, keyed by their frame.
#[derive(Default)]
struct Level(IndexMap<usize, Branch>);

impl Level {
    fn add(&mut self, frame: usize, called_at: Option<usize>) -> &mut Branch {
        let new = || Branch { frame, called_at, ..Branch::default() };
        let branch = self.0.entry(frame).or_insert_with(new);
        branch.called_at = branch.called_at.filter(|_| branch.called_at == called_at);
        branch
    }
}

struct ViewBuilder<'c, 'a> {
    calls: &'c Calls<'a>,
    view: View,
    /// Empty in the top-down view, where recursion cannot count twice in a row.
    outermost: Vec<bool>,
    /// Empty in the other views.
    waited: Vec<[u64; Wait::EACH.len()]>,
}

impl<'a> Calls<'a> {
    pub fn rows(&self, view: View, pruning: Pruning) -> Vec<Row<'a>> {
        let (outermost, waited) = match view {
            View::TopDown => (Vec::new(), self.waited()),
            View::BottomUp | View::Flat => (self.outermost(), Vec::new()),
        };
        let builder = ViewBuilder { calls: self, view, outermost, waited };
        builder.list(&builder.grow(pruning), pruning.by[0])
    }
}

impl<'a> ViewBuilder<'_, 'a> {
    /// The first branch stands for the whole job.
    fn grow(&self, pruning: Pruning) -> Vec<Branch> {
        let mut all = vec![Branch { hot: By::EACH.map(|_| true), ..Branch::default() }];
        // The bits of a non-negative float sort in the same order as its value.
        let mut waiting = BinaryHeap::from([(0, Reverse(0))]);
        for _ in 0..=pruning.rows {
            let Some((_, Reverse(at))) = waiting.pop() else { break };
            let members = std::mem::take(&mut all[at].members);
            let level = if at == 0 { self.roots() } else { self.beneath(&members) };
            let mut level: Vec<_> = level.0.into_values().collect();
            level.retain(|branch| self.size(branch, pruning.by) > 0.0);
            self.mark_hot_path(&all[at], &mut level);
            (all[at].shown, all[at].children) = (true, all.len()..all.len() + level.len());
            let depth = if at == 0 { 0 } else { all[at].depth + 1 };
            for branch in level {
                let size = self.size(&branch, pruning.by);
                if size >= pruning.least && depth < pruning.levels {
                    waiting.push((size.to_bits(), Reverse(all.len())));
                    all.push(Branch { depth, ..branch });
                } else {
                    all.push(Branch::default());
                }
            }
        }
        all
    }

    fn share(&self, weight: &Weight, by: By) -> f64 {
        self.calls.scale.amounts(weight).share(by, &self.calls.total)
    }

    /// The flat view keeps functions that only call others, for their inclusive values.
    fn size(&self, branch: &Branch, by: &[By]) -> f64 {
        let weight =
            if self.view == View::BottomUp { &branch.exclusive } else { &branch.inclusive };
        by.iter().map(|by| self.share(weight, *by)).fold(0.0, f64::max)
    }

    /// The hot path continues to the largest child, unless more samples ended in the parent itself.
    fn mark_hot_path(&self, parent: &Branch, level: &mut [Branch]) {
        let share = |branch: &Branch, by| {
            self.share(self.view.leading(&branch.inclusive, &branch.exclusive), by)
        };
        for by in By::EACH.into_iter().filter(|by| parent.hot[*by as usize]) {
            let rest =
                share(parent, by) - level.iter().map(|branch| share(branch, by)).sum::<f64>();
            let largest =
                level.iter_mut().rev().max_by(|a, b| share(a, by).total_cmp(&share(b, by)));
            if let Some(largest) = largest {
                largest.hot[by as usize] = share(largest, by) >= rest.max(MIN_HOT);
            }
        }
    }

    fn roots(&self) -> Level {
        let (calls, mut level) = (self.calls, Level::default());
        for path in 0..calls.ended.len() {
            let is_call = self.view != View::TopDown && !is_inner(calls.frame(path));
            if is_call || calls.parent(path).is_none() {
                self.join(&mut level, (path, path), None);
            }
        }
        level
    }

    fn beneath(&self, members: &[(usize, usize)]) -> Level {
        let (calls, mut level) = (self.calls, Level::default());
        for &(path, step) in members {
            let children = calls.children[step].iter().copied();
            match self.view {
                View::TopDown => children.for_each(|child| self.descend(&mut level, child)),
                View::BottomUp => self.ascend(&mut level, path, step),
                View::Flat => (children.filter(|child| is_inner(calls.frame(*child))))
                    .for_each(|child| self.join(&mut level, (child, child), None)),
            }
        }
        level
    }

    /// A line that makes a call gets no row of its own, since that would double the depth.
    fn descend(&self, level: &mut Level, path: usize) {
        let calls = self.calls;
        if calls.frame(path).kind != FrameKind::Line {
            return self.join(level, (path, path), None);
        }
        let line = level.add(calls.function(path), None);
        line.inclusive += &calls.ended[path];
        line.exclusive += &calls.ended[path];
        for &callee in &calls.children[path] {
            self.join(level, (callee, callee), Some(path));
        }
    }

    /// Direct recursion is shown as a single row.
    fn ascend(&self, level: &mut Level, path: usize, step: usize) {
        let (calls, mut callee) = (self.calls, step);
        for up in calls.upwards(step).skip(1).filter(|up| !is_inner(calls.frame(*up))) {
            if calls.function(up) != calls.function(step) {
                let line = calls.parent(callee);
                let line = line.filter(|line| calls.frame(*line).kind == FrameKind::Line);
                return self.join(level, (path, up), line);
            }
            callee = up;
        }
    }

    fn join(&self, level: &mut Level, (path, step): (usize, usize), line: Option<usize>) {
        let calls = self.calls;
        let frame = self.view.leading(calls.profile.paths[step].frame.0, calls.function(step));
        let branch = level.add(frame, line.map(|line| calls.function(line)));
        if *self.outermost.get(path).unwrap_or(&true) {
            branch.inclusive += &calls.inclusive[path];
        }
        branch.exclusive += &calls.exclusive[path];
        for (sum, time) in branch.waited.iter_mut().zip(self.waited.get(path).into_iter().flatten())
        {
            *sum = sum.saturating_add(*time);
        }
        branch.members.push((path, step));
    }

    fn list(&self, all: &[Branch], by: By) -> Vec<Row<'a>> {
        let Calls { profile, scale, .. } = self.calls;
        let order = |branch: &&Branch| {
            let leading = self.view.leading(&branch.inclusive, &branch.exclusive);
            [leading, &branch.inclusive].map(|weight| self.share(weight, by).to_bits())
        };
        let shown = |parent: &Branch| {
            let mut shown: Vec<_> =
                all[parent.children.clone()].iter().rev().filter(|branch| branch.shown).collect();
            shown.sort_by_key(order);
            shown
        };
        let (mut rows, mut next) = (Vec::new(), shown(&all[0]));
        while let Some(branch) = next.pop() {
            let children = shown(branch);
            rows.push(Row {
                depth: branch.depth,
                frame: &profile.frames[branch.frame],
                called_at: branch.called_at.map(|line| &profile.frames[line]),
                inclusive: scale.amounts(&branch.inclusive),
                exclusive: scale.amounts(&branch.exclusive),
                estimates: scale.estimates(self.view.leading(&branch.inclusive, &branch.exclusive)),
                wait: branch.wait(),
                pruned: branch.children.len() - children.len(),
                hot: branch.hot,
            });
            next.extend(children);
        }
        rows
    }
}
