//! The secret with which a client of `--listen` gets each job's series.

use std::fs::File;
use std::hint::black_box;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};

const MAX_BYTES: usize = 4096;

#[derive(Clone)]
pub struct Token(Vec<u8>);

impl Token {
    /// The package creates this file.
    pub const USUAL_FILE: &str = "/etc/trident-bpf/listen-token";

    /// Returns `None` if `path` is the usual file, and that is missing or this user may not read it.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let is_usual = path == Path::new(Self::USUAL_FILE);
        let is_absent = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied)
        };
        let read = || {
            let file = match File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path) {
                Err(error) if is_usual && is_absent(&error) => return Ok(None),
                opened => opened?,
            };
            ensure!(
                file.metadata()?.mode() & 0o006 == 0,
                "every user can read or change it; close it with `chmod o=`"
            );
            let mut text = Vec::new();
            file.take(MAX_BYTES as u64 + 1).read_to_end(&mut text)?;
            // Prometheus trims its `credentials_file` too.
            let word = text.trim_ascii();
            let is_one_word = !word.is_empty() && word.iter().all(u8::is_ascii_graphic);
            ensure!(
                is_one_word && text.len() <= MAX_BYTES,
                "it must hold one word, of up to {MAX_BYTES} ASCII characters"
            );
            Ok(Some(Self(word.to_owned())))
        };
        read().with_context(|| format!("cannot take the token from {}", path.display()))
    }

    /// Compares in constant time, which does not reveal how much of `offered` is right.
    pub fn is(&self, offered: &[u8]) -> bool {
        let pairs = offered.iter().zip(self.0.iter().cycle());
        let wrong_length = u8::from(offered.len() != self.0.len());
        pairs.fold(wrong_length, |wrong, (one, other)| black_box(wrong | (one ^ other))) == 0
    }
}
