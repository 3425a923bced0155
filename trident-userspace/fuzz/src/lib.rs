//! Fuzz targets for the parsers. A parser may refuse an input, but a panic, an overflow, a hang or
//! a huge allocation is a fault.
//!
//! `cargo xtask accept fuzz` runs each target under libFuzzer, starting from its seeds. The quick
//! tests only replay the seeds. To keep a failing input as a test, put it in `seeds/TARGET/`.

mod imports;
mod input;
mod languages;
mod tables;

use std::fs;
use std::path::Path;

use anyhow::Result;

pub use self::input::Input;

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
