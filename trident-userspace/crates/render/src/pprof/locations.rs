//! Frames as pprof has them: a location for each function on the stack, which holds the calls that
//! are inlined there. Loops are left out, as they would take their functions' places in `top`.

use indexmap::IndexSet;
use trident_core::model::Profile;
use trident_core::model::profile::{FrameKind, PathId};

use super::messages::{self, Function, Line, Location, Mapping};

/// The tables of a profile. An item's id is its index plus one, and is set when it is written.
pub struct ProfileTables {
    texts: IndexSet<String>,
    modules: IndexSet<u64>,
    functions: IndexSet<Function>,
    locations: IndexSet<Location>,
}

/// For each call stack of one profile that was looked up: its innermost location, and its caller.
pub type LocationCache = Vec<Option<(u64, Option<PathId>)>>;

impl ProfileTables {
    pub fn new() -> Self {
        Self {
            texts: [String::new()].into(),
            modules: IndexSet::new(),
            functions: IndexSet::new(),
            locations: IndexSet::new(),
        }
    }

    pub fn text(&mut self, text: &str) -> u64 {
        let index = self.texts.get_index_of(text);
        index.unwrap_or_else(|| self.texts.insert_full(text.to_owned()).0) as u64
    }

    /// pprof takes the first module for the program.
    pub fn module(&mut self, name: &str) -> u64 {
        let name = self.text(name);
        if name == 0 { 0 } else { self.modules.insert_full(name).0 as u64 + 1 }
    }

    /// The ids of a call stack's locations, the innermost first.
    pub fn stack(&mut self, profile: &Profile, end: PathId, cache: &mut LocationCache) -> Vec<u64> {
        let (mut stack, mut next) = (Vec::new(), Some(end));
        while let Some(path) = next {
            let (id, caller) = *cache[path.0].get_or_insert_with(|| self.location(profile, path));
            stack.push(id);
            next = caller;
        }
        stack
    }

    fn location(&mut self, profile: &Profile, end: PathId) -> (u64, Option<PathId>) {
        let (mut location, mut source, mut next) = (Location::default(), None, Some(end));
        while let Some(path) = next.map(|path| profile.paths[path.0]) {
            let frame = &profile.frames[path.frame.0];
            next = path.parent;
            match frame.kind {
                FrameKind::Loop => continue,
                FrameKind::Line => {
                    source = Some(frame);
                    continue;
                }
                _ => {}
            }
            // pprof has a file only for a function, but a line may be in an included file.
            let (file, line) = source.take().map_or((&frame.file, 0), |at| (&at.file, at.line));
            let function = Function {
                id: 0,
                name: self.text(&frame.name),
                filename: self.text(file),
                start_line: if *file == frame.file { frame.line } else { 0 },
            };
            let function_id = self.functions.insert_full(function).0 as u64 + 1;
            location.line.push(Line { function_id, line });
            if frame.kind != FrameKind::Inlined {
                location.mapping_id = self.module(&frame.module);
                break;
            }
        }
        (self.locations.insert_full(location).0 as u64 + 1, next)
    }

    pub fn into_message(self) -> messages::Profile {
        // Without these flags, pprof would look for the binaries in order to symbolise again.
        let mapping = |(id, filename)| Mapping {
            id,
            filename,
            has_functions: true,
            has_filenames: true,
            has_line_numbers: true,
            has_inline_frames: true,
        };
        messages::Profile {
            mapping: (1..).zip(self.modules).map(mapping).collect(),
            location: (1..).zip(self.locations).map(|(id, item)| Location { id, ..item }).collect(),
            function: (1..).zip(self.functions).map(|(id, item)| Function { id, ..item }).collect(),
            string_table: self.texts.into_iter().collect(),
            ..messages::Profile::default()
        }
    }
}
