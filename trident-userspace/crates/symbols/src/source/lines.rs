//! A unit's table from addresses to source lines. See [`super::dwarf`] for why this is our own.

use gimli::IncompleteLineProgram;

use super::elf::{Reader, Spans};

/// A line number, and the index of its file in the unit. Zero means that the code has no line.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Line {
    pub file: u32,
    pub number: u32,
}

/// Contiguous runs of code, each with the addresses at which the line changes.
pub struct Lines {
    sequences: Spans<Vec<(u64, Line)>>,
    rows: usize,
}

impl Lines {
    pub fn read(program: Option<IncompleteLineProgram<Reader>>) -> Self {
        let (mut sequences, mut sequence, mut count) = (Vec::new(), Vec::<(u64, Line)>::new(), 0);
        let mut rows = program.map(IncompleteLineProgram::rows);
        while let Some(Ok(Some((_, row)))) = rows.as_mut().map(gimli::LineRows::next_row) {
            if row.end_sequence() {
                let start = sequence.first().map_or(0, |first| first.0);
                count += sequence.len();
                sequences.push((start..row.address(), sequence.clone()));
                sequence.clear();
                continue;
            }
            let number = row.line().and_then(|line| line.get().try_into().ok()).unwrap_or(0);
            let line = Line { file: row.file_index().try_into().unwrap_or(u32::MAX), number };
            // If several rows have the same address, the last one describes the instruction.
            sequence.pop_if(|last| last.0 == row.address());
            if sequence.last().is_none_or(|last| last.1 != line) {
                sequence.push((row.address(), line));
            }
        }
        Self { sequences: Spans::new(sequences), rows: count }
    }

    pub fn find(&self, address: u64) -> Option<Line> {
        let (_, rows) = self.sequences.find(address)?;
        let (_, line) = rows[..rows.partition_point(|row| row.0 <= address)].last()?;
        (line.number != 0).then_some(*line)
    }

    pub fn bytes(&self) -> usize {
        self.sequences.bytes() + self.rows * size_of::<(u64, Line)>()
    }
}
