//! A process's environment. Reading it can block for as long as the process likes.

use std::fs::File;
use std::io::Read;

/// A process can declare any range of its memory to be its environment (`PR_SET_MM_MAP`).
const MAX_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Environment(Vec<u8>);

impl Environment {
    /// The environment is empty if it cannot be read.
    pub fn of(pid: u32) -> Self {
        File::open(format!("/proc/{pid}/environ")).map(Self::read).unwrap_or_default()
    }

    pub fn read(source: impl Read) -> Self {
        let mut bytes = Vec::with_capacity(8192);
        let _ = source.take(MAX_BYTES).read_to_end(&mut bytes);
        // Drop a last value that was cut short.
        bytes.truncate(memchr::memrchr(0, &bytes).unwrap_or(0));
        Self(bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        let mut entries = self.0.split(|byte| *byte == 0);
        entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_environment_keeps_the_complete_values_at_its_start() {
        let endless = Environment::read(b"AB=2\0A=1\0C=".chain(std::io::repeat(b'3')));
        assert_eq!((endless.get("A"), endless.get("C")), (Some(&b"1"[..]), None));
    }
}
