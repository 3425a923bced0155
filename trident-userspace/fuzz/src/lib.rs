//! Fuzz targets for the parsers. A parser may refuse an input, but a panic, an overflow, a hang or
//! a huge allocation is a fault.
//!
//! `cargo xtask accept fuzz` runs each target under libFuzzer, starting from its seeds. The quick
//! tests only replay the seeds. To keep a failing input as a test, put it in `seeds/TARGET/`.

mod imports;
mod languages;
mod tables;

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

/// One input of a target, and a scratch folder for the parsers that read files.
pub struct Input<'a> {
    pub bytes: &'a [u8],
    /// Where the target may write files. It must exist for as long as the process runs targets.
    pub folder: &'a Path,
    /// Whether to run the checks that take far longer than the parser.
    pub with_slow_checks: bool,
}

impl Input<'_> {
    fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes).into_owned()
    }

    /// Writes the input to a file, and returns its path.
    fn file(&self) -> PathBuf {
        self.write("input", self.bytes)
    }

    /// Writes a file in the scratch folder, and returns its path.
    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let (path, contents) = (self.folder.join(name), contents.as_ref());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        // Truncating the file first would make ext4 flush it each time (`auto_da_alloc`).
        let file =
            fs::File::options().write(true).create(true).truncate(false).open(&path).unwrap();
        file.write_all_at(contents, 0).unwrap();
        file.set_len(contents.len() as u64).unwrap();
        path
    }
}

pub struct Target {
    pub name: &'static str,
    /// Returns an error if the parser refuses the input, and panics if an invariant is broken.
    pub parse: fn(&Input) -> Result<()>,
    /// Builds the seeds that are better not stored as files, such as binaries.
    generated_seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 9] = [
    Target { name: "import", parse: imports::recognised, generated_seeds: Vec::new },
    Target { name: "trace", parse: imports::declared, generated_seeds: Vec::new },
    Target { name: "formula", parse: languages::formula, generated_seeds: Vec::new },
    Target { name: "metrics", parse: languages::metrics, generated_seeds: Vec::new },
    Target { name: "events", parse: languages::events, generated_seeds: Vec::new },
    Target { name: "pmu", parse: languages::pmu, generated_seeds: Vec::new },
    Target { name: "unwind", parse: tables::unwind, generated_seeds: tables::unwind_seeds },
    Target { name: "mpi", parse: tables::mpi, generated_seeds: tables::mpi_seeds },
    Target { name: "btf", parse: tables::btf, generated_seeds: tables::btf_seeds },
];

impl Target {
    /// Each seed's name and contents: the generated ones, and the files in `seeds/TARGET/`.
    pub fn seeds(&self) -> Vec<(String, Vec<u8>)> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(self.name);
        let saved = fs::read_dir(folder).into_iter().flatten().map(|file| {
            let file = file.unwrap();
            (file.file_name().display().to_string(), fs::read(file.path()).unwrap())
        });
        let names = (0..).map(|number| format!("generated-{number}"));
        names.zip((self.generated_seeds)()).chain(saved).collect()
    }
}
