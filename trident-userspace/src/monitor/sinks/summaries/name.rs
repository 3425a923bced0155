//! The names of a job's files: `ID.HOST.START.KIND`. Only the id can hold a dot.

use std::fmt::Write;

use jiff::Timestamp;

pub const TEXT: &str = "txt";
pub const JSON: &str = "json";
pub const RECORDING: &str = "trident";
pub const KINDS: [&str; 3] = [TEXT, JSON, RECORDING];
/// The suffix of a file that is being written. Its name also starts with a dot.
const DRAFT: &str = ".draft";

/// The longest id and host name. Together they keep a name within every file system's 255 bytes.
const ID_BYTES: usize = 100;

/// A job chooses its id, so all but plain characters are percent-encoded.
pub fn id(id: &str) -> String {
    let mut safe = String::new();
    for (index, byte) in id.bytes().enumerate() {
        // A leading dot would hide the file, and a leading dash make it an option.
        if byte.is_ascii_alphanumeric() || byte == b'_' || index > 0 && b".-".contains(&byte) {
            safe.push(byte.into());
        } else {
            let _ = write!(safe, "%{byte:02X}");
        }
    }
    if safe.is_empty() || safe.len() > ID_BYTES {
        safe.truncate(ID_BYTES - 17);
        let _ = write!(safe, "~{:016x}", twox_hash::XxHash64::oneshot(0, id.as_bytes()));
    }
    safe
}

pub fn host(name: &str) -> String {
    id(&name.replace('.', "_"))
}

pub fn stem(job: &str, host: &str, start: Timestamp) -> String {
    format!("{}.{host}.{}", id(job), start.strftime("%Y%m%dT%H%M%SZ"))
}

/// The uid in a folder's name, which is `UID`, or `UID-RANDOM` where that was taken.
pub fn owner(folder: &str) -> Option<u32> {
    folder.split('-').next()?.parse().ok()
}

pub fn draft(name: &str) -> String {
    format!(".{name}{DRAFT}")
}

/// The final name of a draft. Any other name is returned as it is.
pub fn without_draft(name: &str) -> &str {
    name.strip_prefix('.').and_then(|name| name.strip_suffix(DRAFT)).unwrap_or(name)
}

#[derive(Debug, PartialEq)]
pub struct Name<'a> {
    pub id: &'a str,
    pub host: &'a str,
    /// `-2` and so on follow it where the name was taken.
    pub start: &'a str,
    pub kind: &'a str,
}

impl<'a> Name<'a> {
    /// `None` for a file that is not one of ours.
    pub fn parse(name: &'a str) -> Option<Self> {
        let mut parts = name.rsplitn(4, '.');
        let [kind, start, host, id] = [parts.next()?, parts.next()?, parts.next()?, parts.next()?];
        let time = start.split('-').next()?;
        let is_time = jiff::civil::DateTime::strptime("%Y%m%dT%H%M%SZ", time).is_ok();
        let is_ours = is_time && KINDS.contains(&kind) && !id.starts_with('.');
        is_ours.then_some(Self { id, host, start, kind })
    }
}
