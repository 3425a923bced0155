//! A profile as a tree, with the sums that its views need. A parent comes before its children, so
//! loops do the work of recursion, and no call stack is too deep.

use std::collections::HashMap;

use indexmap::IndexSet;

use super::origin::Origin;
use super::{Amounts, Scale};
use crate::model::Profile;
use crate::model::profile::{Frame, FrameKind, Weight};

/// Unless a field says otherwise, each list is indexed by path.
pub struct Calls<'a> {
    pub profile: &'a Profile,
    pub total: Amounts,
    pub(super) scale: Scale<'a>,
    pub(super) roots: Vec<usize>,
    pub(super) children: Vec<Vec<usize>>,
    /// The samples whose call stack is exactly this path.
    pub(super) ended: Vec<Weight>,
    pub(super) inclusive: Vec<Weight>,
    /// The samples in a function's or loop's own code, without its callees, plus the waits whose
    /// anchor it is.
    pub(super) exclusive: Vec<Weight>,
    /// A path's anchor is its last frame in the user's code, or else in the nearest kind of code.
    pub(super) anchors: Vec<usize>,
    /// Indexed by frame. Maps a function and all its inlined copies to one frame.
    alike: Vec<usize>,
}

/// Whether the frame is a loop or line within a function's body, rather than a call.
pub(super) fn is_inner(frame: &Frame) -> bool {
    matches!(frame.kind, FrameKind::Loop | FrameKind::Line)
}

impl<'a> Calls<'a> {
    pub fn new(profile: &'a Profile, scale: Scale<'a>) -> Self {
        let count = profile.paths.len();
        let mut calls = Self {
            profile,
            total: Amounts::default(),
            scale,
            roots: Vec::new(),
            children: vec![Vec::new(); count],
            ended: vec![Weight::default(); count],
            inclusive: Vec::new(),
            exclusive: vec![Weight::default(); count],
            anchors: Vec::with_capacity(count),
            alike: alike(profile),
        };
        calls.link();
        calls.add_up();
        calls.total = scale.amounts(&calls.whole());
        calls
    }

    fn link(&mut self) {
        let of_frames: Vec<_> = self.profile.frames.iter().map(Origin::of).collect();
        let mut origins: Vec<Origin> = Vec::with_capacity(self.children.len());
        for (at, path) in self.profile.paths.iter().enumerate() {
            let parent = self.parent(at);
            parent.map_or(&mut self.roots, |parent| &mut self.children[parent]).push(at);
            let body = parent.filter(|_| is_inner(self.frame(at)));
            origins.push(body.map_or(of_frames[path.frame.0], |parent| origins[parent]));
            let above = parent.map(|parent| self.anchors[parent]);
            self.anchors.push(above.filter(|above| origins[*above] > origins[at]).unwrap_or(at));
        }
    }

    fn add_up(&mut self) {
        for ((path, _), weight) in &self.profile.weights {
            self.ended[path.0] += weight;
        }
        for (at, ended) in self.ended.iter().enumerate() {
            let Weight { blocked_ns, run_queue_ns, .. } = *ended;
            self.exclusive[at] += &Weight { blocked_ns: 0, run_queue_ns: 0, ..ended.clone() };
            self.exclusive[self.anchors[at]] +=
                &Weight { blocked_ns, run_queue_ns, ..Weight::default() };
        }
        self.inclusive = self.ended.clone();
        for at in (0..self.ended.len()).rev() {
            let Some(parent) = self.parent(at) else { continue };
            let lift = |sums: &mut [Weight]| {
                let (before, after) = sums.split_at_mut(at);
                before[parent] += &after[0];
            };
            lift(&mut self.inclusive);
            if is_inner(self.frame(at)) {
                lift(&mut self.exclusive);
            }
        }
    }

    pub(super) fn whole(&self) -> Weight {
        let mut whole = Weight::default();
        self.roots.iter().for_each(|root| whole += &self.inclusive[*root]);
        whole
    }

    pub(super) fn parent(&self, path: usize) -> Option<usize> {
        self.profile.paths[path].parent.map(|parent| parent.0)
    }

    /// Goes from `path` up to its root.
    pub(super) fn upwards(&self, path: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(path), |path| self.parent(*path))
    }

    pub(super) fn frame(&self, path: usize) -> &'a Frame {
        &self.profile.frames[self.profile.paths[path].frame.0]
    }

    /// The index of the path's frame, the same for a function and its inlined copies.
    pub(super) fn function(&self, path: usize) -> usize {
        self.alike[self.profile.paths[path].frame.0]
    }

    /// For each path, whether none of its ancestors is the same function, loop or line. Only such
    /// paths count towards an inclusive value, so that recursion counts once.
    pub(super) fn outermost(&self) -> Vec<bool> {
        let mut known = IndexSet::new();
        let mut scopes: Vec<usize> = Vec::with_capacity(self.ended.len());
        for at in 0..self.ended.len() {
            let around = self.parent(at).filter(|_| is_inner(self.frame(at)));
            scopes.push(known.insert_full((around.map(|up| scopes[up]), self.function(at))).0);
        }
        let (mut open, mut outermost) = (vec![false; known.len()], vec![false; scopes.len()]);
        let mut steps: Vec<_> = self.roots.iter().map(|root| (*root, true)).collect();
        while let Some((at, enters)) = steps.pop() {
            if enters {
                outermost[at] = !std::mem::replace(&mut open[scopes[at]], true);
                steps.extend(outermost[at].then_some((at, false)));
                steps.extend(self.children[at].iter().map(|child| (*child, true)));
            } else {
                open[scopes[at]] = false;
            }
        }
        outermost
    }
}

fn alike(profile: &Profile) -> Vec<usize> {
    let frames = || profile.frames.iter().enumerate();
    let called: HashMap<_, _> = (frames().filter(|(_, frame)| frame.kind == FrameKind::Function))
        .map(|(at, frame)| ((&frame.name, &frame.file, frame.line, &frame.module), at))
        .collect();
    let one = |(at, frame): (usize, &Frame)| match frame.kind {
        FrameKind::Inlined => {
            *called.get(&(&frame.name, &frame.file, frame.line, &frame.module)).unwrap_or(&at)
        }
        _ => at,
    };
    frames().map(one).collect()
}
