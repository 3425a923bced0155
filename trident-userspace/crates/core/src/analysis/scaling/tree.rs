//! One tree of places for both runs, in which the same work is in the same node whichever thread
//! did it.
//!
//! The first thread reaches a parallel region through `main`, and the others through the runtime,
//! so each region is made a root. So is each function with which a thread starts.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::runtime::{Role, Runtime, is_main, is_outlined};
use crate::model::Profile;
use crate::model::profile::{Frame, FrameKind, mark};

/// The key leaves out the module and a function's line, since the two runs may be different builds.
#[derive(PartialEq, Eq, Hash)]
struct Key<'a> {
    parent: Option<usize>,
    name: &'a str,
    loop_line: Option<u32>,
}

pub struct Node<'a> {
    /// A parent has a lower index than its children.
    pub parent: Option<usize>,
    pub frame: &'a Frame,
    /// Set if the node is a call into this runtime. Such a node has no children.
    pub runtime: Option<Runtime>,
    /// The program's entry or a runtime's call is at or beneath this node, so it is not one
    /// section.
    pub is_structural: bool,
}

#[derive(Default)]
pub struct Tree<'a> {
    nodes: IndexMap<Key<'a>, Node<'a>>,
    thread_functions: HashSet<&'a str>,
}

/// Where one of a profile's paths lies in the tree.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub node: Option<usize>,
    pub runtime: Option<Runtime>,
    /// The path is within an OpenMP region.
    pub in_region: bool,
}

impl<'a> Tree<'a> {
    pub fn new(profiles: [&'a Profile; 2]) -> Self {
        let mut tree = Self::default();
        for profile in profiles {
            let roles: Vec<_> = profile.frames.iter().map(Role::of).collect();
            let mut starting: Vec<bool> = Vec::with_capacity(profile.paths.len());
            for path in &profile.paths {
                let above = path.parent.is_some_and(|parent| starting[parent.0]);
                let role = roles[path.frame.0];
                if above && role == Role::Own {
                    tree.thread_functions.insert(&profile.frames[path.frame.0].name);
                }
                starting.push(role == Role::ThreadStart || above && role == Role::Support);
            }
        }
        tree
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn node(&self, index: usize) -> &Node<'a> {
        &self.nodes[index]
    }

    /// Goes from `index` up to its root.
    pub fn upwards(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |index| self.nodes[*index].parent)
    }

    /// Returns the position of each of the profile's paths.
    pub fn add(&mut self, profile: &'a Profile) -> Vec<Position> {
        let roles: Vec<_> = profile.frames.iter().map(Role::of).collect();
        let mut positions: Vec<Position> = Vec::with_capacity(profile.paths.len());
        for path in &profile.paths {
            let above = path.parent.map_or_else(Position::default, |parent| positions[parent.0]);
            positions.push(self.step(above, &profile.frames[path.frame.0], roles[path.frame.0]));
        }
        positions
    }

    fn step(&mut self, above: Position, frame: &'a Frame, role: Role) -> Position {
        let is_call = role == Role::Own && frame.kind == FrameKind::Function;
        if is_call && (above.runtime == Some(Runtime::OpenMp) || is_outlined(frame)) {
            let node = Some(self.child(None, frame, None));
            return Position { node, runtime: None, in_region: true };
        }
        if above.runtime.is_some() {
            return above;
        }
        let (parent, runtime) = match role {
            Role::Support => return above,
            Role::ThreadStart => return Position::default(),
            Role::Runtime(runtime) => (above.node, Some(runtime)),
            Role::Own if frame.kind == FrameKind::Mark && &*frame.name != mark::TRUNCATED => {
                return above;
            }
            Role::Own if is_call && self.thread_functions.contains(&*frame.name) => (None, None),
            Role::Own => (above.node, None),
        };
        Position { node: Some(self.child(parent, frame, runtime)), runtime, ..above }
    }

    fn child(
        &mut self,
        parent: Option<usize>,
        frame: &'a Frame,
        runtime: Option<Runtime>,
    ) -> usize {
        let loop_line = (frame.kind == FrameKind::Loop).then_some(frame.line);
        let entry = self.nodes.entry(Key { parent, name: &frame.name, loop_line });
        let index = entry.index();
        let is_structural = frame.kind == FrameKind::Mark || loop_line.is_none() && is_main(frame);
        entry.or_insert(Node { parent, frame, runtime, is_structural });
        let mut above = parent.filter(|_| is_structural || runtime.is_some());
        // Every ancestor of a structural node is structural too.
        while let Some(node) =
            above.map(|at| &mut self.nodes[at]).filter(|node| !node.is_structural)
        {
            node.is_structural = true;
            above = node.parent;
        }
        index
    }
}
