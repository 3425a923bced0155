//! Names the functions of the kernel, its modules and BPF programs, from `/proc/kallsyms`.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::Arc;
use std::time::{Duration, Instant};

use trident_core::model::profile::{Frame, FrameKind};

use crate::source::demangle;

/// The file has no sizes, so an address this far past a symbol is taken to be in unlisted code.
const MAX_FUNCTION_BYTES: u64 = 128 << 10;
/// Reading the file costs the kernel tens of milliseconds.
const MIN_REREAD_INTERVAL: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Kernel {
    table: Table,
    read: Option<Instant>,
}

impl Kernel {
    pub fn name(&mut self, addresses: &[u64]) -> Vec<Option<Frame>> {
        // An unknown address may be in a module or BPF program that was loaded since the last read.
        if self.read.is_none_or(|read| read.elapsed() > MIN_REREAD_INTERVAL)
            && addresses.iter().any(|address| self.table.find(*address).is_none())
        {
            let list = File::open("/proc/kallsyms").map(BufReader::new);
            self.table = list.map(Table::parse).unwrap_or_default();
            self.read = Some(Instant::now());
        }
        let module: Arc<str> = "[kernel]".into();
        let frame = |name| Frame::named(FrameKind::Kernel, &demangle(name), module.clone());
        addresses.iter().map(|address| self.table.find(*address).map(frame)).collect()
    }
}

#[derive(Default)]
pub(super) struct Table {
    /// Sorted addresses, each with the start and length of its name in `names`. Data has no name.
    symbols: Vec<(u64, u32, u16)>,
    names: String,
}

impl Table {
    pub fn parse(mut list: impl BufRead) -> Self {
        let (mut table, mut line) = (Self::default(), String::new());
        while list.read_line(&mut line).is_ok_and(|read| read > 0) {
            table.add(&line);
            line.clear();
        }
        // Among aliases, prefer a function without a leading underscore: `_stext` is only a marker.
        let Self { symbols, names } = &mut table;
        symbols.sort_by_key(|&(address, start, length)| {
            (address, length == 0, names.as_bytes().get(start as usize) == Some(&b'_'))
        });
        symbols.dedup_by(|next, kept| next.0 == kept.0 || (next.2, kept.2) == (0, 0));
        symbols.shrink_to_fit();
        names.shrink_to_fit();
        table
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let (address, rest) = line.split_once(' ')?;
        let (kind, rest) = rest.split_once(' ')?;
        let name = rest.split(['\t', '\n']).next()?;
        // The kernel shows zero addresses to an unprivileged reader. `__pfx_` symbols mark padding.
        let address = u64::from_str_radix(address, 16).ok().filter(|address| *address != 0)?;
        if !name.starts_with("__pfx_") {
            let name = if matches!(kind, "t" | "T" | "w" | "W") { name } else { "" };
            let (start, length) = (self.names.len().try_into().ok()?, name.len().try_into().ok()?);
            self.symbols.push((address, start, length));
            self.names.push_str(name);
        }
        Some(())
    }

    pub fn find(&self, address: u64) -> Option<&str> {
        let before = self.symbols.partition_point(|symbol| symbol.0 <= address);
        let &(start, name, length) = self.symbols[..before].last()?;
        let name = &self.names[name as usize..][..length.into()];
        (length > 0 && address - start < MAX_FUNCTION_BYTES).then_some(name)
    }
}
