//! The counts that a survey found, kept in a temporary file so that the text is parsed only once.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, Write};

use anyhow::{Context, Result};

use crate::import::perf::line::MAX_COLUMNS;

const NO_ROOM: &str = "cannot keep the counts in a temporary file; set TMPDIR";

/// A row whose owner and column are resolved to indices in the survey.
#[derive(Default)]
pub struct LocatedRow {
    pub time: Option<i64>,
    pub owner: usize,
    pub column: usize,
    pub value: Option<i64>,
    /// For a printed metric, the cycles of its CPU. In a row without a value, the running
    /// percentage of the column's last count.
    pub weight: Option<i64>,
    /// For a count of one kind of core: the number of its thread or CPU, and its run time.
    pub location: Option<i64>,
    pub run_time: Option<i64>,
}

/// In place of a cell, this tag says that the number is the time of the rows that follow.
const TIME: u32 = u32::MAX;
/// These tags say that the number is a field of the next row.
const WEIGHT: u32 = u32::MAX - 1;
const PART: u32 = u32::MAX - 2;
const RUN_TIME: u32 = u32::MAX - 3;
const NONE: i64 = i64::MIN;

/// Each item in the file is a tag or a cell (an owner and a column), and then a number or [`NONE`].
pub struct Spool {
    file: BufWriter<File>,
    time: Option<i64>,
}

impl Spool {
    pub fn new() -> Result<Self> {
        let file = BufWriter::with_capacity(1 << 16, tempfile::tempfile().context(NO_ROOM)?);
        Ok(Self { file, time: None })
    }

    pub fn push(&mut self, row: &LocatedRow) -> Result<()> {
        if std::mem::replace(&mut self.time, row.time) != row.time {
            self.put(TIME, row.time)?;
        }
        for (field, number) in
            [(WEIGHT, row.weight), (PART, row.location), (RUN_TIME, row.run_time)]
        {
            if number.is_some() {
                self.put(field, number)?;
            }
        }
        self.put(u32::try_from(row.owner * MAX_COLUMNS + row.column)?, row.value)
    }

    fn put(&mut self, cell: u32, number: Option<i64>) -> Result<()> {
        let [low, high]: [u32; 2] = bytemuck::cast(number.unwrap_or(NONE));
        self.file.write_all(bytemuck::bytes_of(&[cell, low, high])).context(NO_ROOM)
    }

    /// Returns a function that reads the rows back, one for each call.
    pub fn replay(self) -> Result<impl FnMut() -> Result<LocatedRow>> {
        let mut file = self.file.into_inner().context(NO_ROOM)?;
        file.rewind()?;
        let (mut file, mut time) = (BufReader::with_capacity(1 << 16, file), None);
        Ok(move || {
            let mut row = LocatedRow::default();
            loop {
                let mut words = [0_u32; 3];
                file.read_exact(bytemuck::bytes_of_mut(&mut words))?;
                let number: i64 = bytemuck::cast([words[1], words[2]]);
                let (cell, value) = (words[0] as usize, (number != NONE).then_some(number));
                match words[0] {
                    TIME => time = value,
                    WEIGHT => row.weight = value,
                    PART => row.location = value,
                    RUN_TIME => row.run_time = value,
                    _ => {
                        let (owner, column) = (cell / MAX_COLUMNS, cell % MAX_COLUMNS);
                        return Ok(LocatedRow { time, owner, column, value, ..row });
                    }
                }
            }
        })
    }
}
