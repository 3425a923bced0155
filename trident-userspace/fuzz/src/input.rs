//! One input of a target, and a scratch folder for the parsers that read files.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub struct Input<'a> {
    pub bytes: &'a [u8],
    /// Where the target may write files. It must exist for as long as the process runs targets.
    pub folder: &'a Path,
    /// Whether to run the checks that take far longer than the parser.
    pub with_slow_checks: bool,
}

impl Input<'_> {
    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes).into_owned()
    }

    /// Writes the input to a file, and returns its path.
    pub(crate) fn file(&self) -> PathBuf {
        self.write("input", self.bytes)
    }

    /// Writes a file in the scratch folder, and returns its path.
    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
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
