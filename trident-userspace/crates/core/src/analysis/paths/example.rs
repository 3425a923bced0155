//! Invented profiles for the tests of the analysis and the outputs.

use crate::analysis::example::JOB;
use crate::model::Profile;
use crate::model::profile::{Frame, FrameKind, Thread, Weight};

/// `name` is a function in `name.c`, `+name` an inlined one, `@7` a loop and `:8` a line in the
/// last function, `!name` the kernel's, `c/name` libc's and `[name]` a mark.
pub fn frames(path: &str) -> Vec<Frame> {
    let mut frames: Vec<Frame> = Vec::new();
    for step in path.split(' ') {
        let in_app = |kind, name: &str| Frame {
            file: format!("/src/{name}.c").into(),
            line: 1,
            ..Frame::named(kind, name, "app".into())
        };
        let inner = |kind, line: &str| Frame {
            kind,
            line: line.parse().unwrap(),
            ..frames[frames.len() - 1].clone()
        };
        frames.push(match step.split_at(1) {
            ("+", name) => in_app(FrameKind::Inlined, name),
            ("@", line) => inner(FrameKind::Loop, line),
            (":", line) => inner(FrameKind::Line, line),
            ("!", name) => Frame::named(FrameKind::Kernel, name, "[kernel]".into()),
            ("[", _) => Frame::mark(step),
            _ => match step.strip_prefix("c/") {
                Some(name) => Frame::named(FrameKind::Function, name, "libc.so.6".into()),
                None => in_app(FrameKind::Function, step),
            },
        });
    }
    frames
}

pub fn ran(samples: u64) -> Weight {
    Weight { samples, events: samples * 1000, ..Weight::default() }
}

pub fn blocked(seconds: u64) -> Weight {
    Weight { blocked_ns: seconds * 1_000_000_000, ..Weight::default() }
}

pub fn thread(tid: u32, rank: Option<u32>) -> Thread {
    Thread { host: "node17".into(), pid: 7, tid, comm: "app".into(), rank }
}

pub fn charge(profile: &mut Profile, frames: &[Frame], thread: &Thread, weight: &Weight) {
    let path = frames.iter().fold(None, |parent, frame| Some(profile.path(parent, frame)));
    profile.charge(path.unwrap(), thread, weight);
}

/// A profile of one thread.
pub fn profile(paths: &[(&str, Weight)]) -> Profile {
    let mut profile = Profile { job: JOB, event: "cycles".into(), ..Profile::default() };
    for (path, weight) in paths {
        charge(&mut profile, &frames(path), &thread(7, None), weight);
    }
    profile
}
