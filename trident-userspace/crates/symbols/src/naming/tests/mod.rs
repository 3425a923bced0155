//! Tests the namer and its real child on compilers' output, with binutils as the reference.

mod bad_files;
mod debug_files;
mod generated;
mod loops;
mod names;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use object::{Object, ObjectSegment};
use tempfile::TempDir;
use trident_core::model::profile::{Frame, FrameKind};

use crate::{Binary, Copies, Namer, Root};

const C: &str = "gcc -O2 -g -fPIC -shared -nostdlib";

/// A compiled program in a temporary folder.
struct Program {
    folder: TempDir,
    path: PathBuf,
    source: String,
    /// The prefix of the binutils for the program's architecture.
    tools: &'static str,
}

struct Instruction {
    address: u64,
    offset: u64,
    /// The function's name and the instruction's text, as objdump prints them.
    function: String,
    text: String,
}

impl Program {
    fn build(compiler: &str, source: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let original = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/naming/tests/programs");
        fs::copy(original.join(source), folder.path().join(source)).unwrap();
        let program = Self {
            path: folder.path().join("program"),
            folder,
            source: fs::read_to_string(original.join(source)).unwrap(),
            tools: if compiler.contains("aarch64") { "aarch64-linux-gnu-" } else { "" },
        };
        program.run(&format!("{compiler} {source} -o program"));
        program
    }

    fn run(&self, command: &str) -> String {
        let mut words = command.split_whitespace();
        let tool = words.next().unwrap();
        let output = Command::new(tool).args(words).current_dir(&self.folder).output();
        let output = output.unwrap_or_else(|error| panic!("{tool}: {error}"));
        assert!(output.status.success(), "{tool}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Returns the instructions of `section`, without padding.
    fn instructions(&self, section: &str) -> Vec<Instruction> {
        let bytes = fs::read(&self.path).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let command = format!("{}objdump -d --no-show-raw-insn -j {section} program", self.tools);
        let (mut all, mut function) = (Vec::new(), String::new());
        for line in self.run(&command).lines() {
            if let Some((_, name)) = line.strip_suffix(">:").and_then(|line| line.split_once('<')) {
                name.clone_into(&mut function);
            } else if let Some((address, text)) = line.split_once(":\t")
                && !["nop", "xchg   %ax,%ax", "int3"].iter().any(|padding| text.contains(padding))
            {
                let address = u64::from_str_radix(address.trim(), 16).unwrap();
                let segment =
                    file.segments().filter(|segment| segment.address() <= address).last().unwrap();
                let offset = address - segment.address() + segment.file_range().0;
                let (function, text) = (function.clone(), text.into());
                all.push(Instruction { address, offset, function, text });
            }
        }
        assert!(!all.is_empty());
        all
    }

    fn name(&self, instructions: &[Instruction]) -> Vec<Vec<Frame>> {
        Namer::default().name(&binary(&self.path), &offsets(instructions)).unwrap()
    }

    /// The line that ends in the comment `name`.
    fn line_of(&self, name: &str) -> Option<u32> {
        let ends_in_name =
            |line: &str| ["//", "!"].iter().any(|mark| line.ends_with(&format!("{mark} {name}")));
        u32::try_from(self.source.lines().position(ends_in_name)? + 1).ok()
    }
}

fn offsets(instructions: &[Instruction]) -> Vec<u64> {
    instructions.iter().map(|instruction| instruction.offset).collect()
}

fn root() -> Root {
    Root::of(process::id(), trident_files::rights::Rights::own()).unwrap()
}

fn binary(path: &Path) -> Binary {
    Binary::new(File::open(path).unwrap(), path.into(), root().into(), Copies::default())
}

fn of_kind(frames: &[Frame], kind: FrameKind) -> impl Iterator<Item = &Frame> {
    frames.iter().filter(move |frame| frame.kind == kind)
}
