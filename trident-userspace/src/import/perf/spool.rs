//! The counts that a survey found, kept in a temporary file so that the text is parsed only once.

use std::{
    fs::File,
    io::{BufReader, BufWriter, Read, Seek, Write},
};

use anyhow::{Context, Result};

const NO_ROOM: &str = "cannot keep the counts in a temporary file; set TMPDIR";

/// One row. Neither its time nor its value is ever negative.
pub struct Located {
    pub time: Option<i64>,
    pub owner: usize,
    pub column: usize,
    pub value: Option<i64>,
}

pub struct Spool(BufWriter<File>);

impl Spool {
    pub fn new() -> Result<Self> {
        Ok(Self(BufWriter::with_capacity(1 << 16, tempfile::tempfile().context(NO_ROOM)?)))
    }

    pub fn push(&mut self, row: &Located) -> Result<()> {
        let place = bytemuck::cast([u32::try_from(row.owner)?, u32::try_from(row.column)?]);
        let words: [i64; 3] = [row.time.unwrap_or(-1), place, row.value.unwrap_or(-1)];
        self.0.write_all(bytemuck::bytes_of(&words)).context(NO_ROOM)
    }

    /// A call that gives the rows back, one at a time.
    pub fn replay(self) -> Result<impl FnMut() -> Result<Located>> {
        let mut file = self.0.into_inner().context(NO_ROOM)?;
        file.rewind()?;
        let mut file = BufReader::with_capacity(1 << 16, file);
        Ok(move || {
            let mut words = [0_i64; 3];
            file.read_exact(bytemuck::bytes_of_mut(&mut words))?;
            let [owner, column] =
                bytemuck::cast::<i64, [u32; 2]>(words[1]).map(|index| index as usize);
            let given = |word: i64| (word >= 0).then_some(word);
            Ok(Located { time: given(words[0]), owner, column, value: given(words[2]) })
        })
    }
}
