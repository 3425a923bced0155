//! Writes a value as a line of JSON that is safe on a terminal, and streams iterators as JSON.

use std::cell::RefCell;
use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::ser::Formatter;

use super::text::is_unprintable;

/// An array whose items are made as they are written.
pub struct Array<I>(pub RefCell<I>);

impl<I: Iterator<Item: Serialize>> Serialize for Array<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&mut *self.0.borrow_mut())
    }
}

/// An object whose entries are made as they are written.
pub struct Object<I>(pub I);

impl<K: Serialize, V: Serialize, I: Iterator<Item = (K, V)> + Clone> Serialize for Object<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.clone())
    }
}

pub fn write_line(line: &impl Serialize, out: &mut impl Write) -> io::Result<()> {
    line.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, TerminalSafe))?;
    out.write_all(b"\n")
}

/// JSON requires only the C0 controls to be escaped, and a terminal acts on more than those.
struct TerminalSafe;

impl Formatter for TerminalSafe {
    fn write_string_fragment<W>(&mut self, out: &mut W, fragment: &str) -> io::Result<()>
    where
        W: ?Sized + Write,
    {
        if fragment.bytes().fold(0, u8::max) < 0x7f {
            return out.write_all(fragment.as_bytes());
        }
        let mut written = 0;
        for (at, unprintable) in fragment.match_indices(is_unprintable) {
            out.write_all(&fragment.as_bytes()[written..at])?;
            unprintable.encode_utf16().try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
            written = at + unprintable.len();
        }
        out.write_all(&fragment.as_bytes()[written..])
    }
}
