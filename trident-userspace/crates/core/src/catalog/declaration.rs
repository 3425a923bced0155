//! Reads the TOML files in which users declare metrics and trace formats.

use std::fs;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

const MAX_BYTES: u64 = 1 << 20;

/// An error in a user's file. It counts as wrong usage, not as a failure of the program.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

/// The text of a TOML file, with an index from byte offsets to line numbers.
pub struct Declaration {
    pub name: String,
    pub text: String,
    line_ends: Vec<usize>,
}

impl Declaration {
    pub fn new(name: &str, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        Self { name: name.to_owned(), text, line_ends }
    }

    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| ConfigError(format!("cannot read {name}: {cause}")))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(ConfigError(format!(
                "{name} is larger than 1 MiB; give a short TOML file"
            )));
        }
        let text = String::from_utf8(bytes)
            .map_err(|_| ConfigError(format!("{name} is not UTF-8 text; save it as UTF-8")))?;
        Ok(Self::new(&name, &text))
    }

    /// The file and line, for messages.
    pub fn origin(&self, span: Option<Range<usize>>) -> String {
        let line = |span: Range<usize>| 1 + self.line_ends.partition_point(|&end| end < span.start);
        match span.map(line) {
            Some(line) => format!("{}, line {line}", self.name),
            None => self.name.clone(),
        }
    }

    pub fn config_error(&self, error: &toml::de::Error) -> ConfigError {
        ConfigError(format!("{}: {}", self.origin(error.span()), error.message()))
    }
}
