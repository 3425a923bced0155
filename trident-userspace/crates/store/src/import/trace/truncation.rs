//! Detects a line that its writer did not finish.
//!
//! A monitor that is killed leaves part of a line, in which `100.00 W` may have become `1`. A
//! missing newline does not prove this, because an editor may add or remove one. So the last cell
//! is compared with the cells above it.

use trident_core::model::Note;

use crate::import::Skipped;

#[derive(PartialEq, Eq)]
pub enum Cell {
    Whole,
    Doubtful,
    Cut,
}

#[derive(Default)]
pub struct TruncationCheck {
    /// The latest number in the last column.
    above: String,
    /// How many numbers the last column has had, and whether their decimal places varied.
    numbers: u64,
    places_vary: bool,
    pub note: Option<Note>,
    /// The lines that were left out although they end with a newline.
    pub cut: Skipped,
}

impl TruncationCheck {
    /// Call with the last cell of each whole row.
    pub fn remember(&mut self, cell: &str) {
        if cell.starts_with(|c: char| c.is_ascii_digit()) {
            self.places_vary |= self.numbers > 0 && places(cell) != places(&self.above);
            self.numbers += 1;
            cell.clone_into(&mut self.above);
        }
    }

    /// Call when the rows that follow may be formatted differently.
    pub fn forget(&mut self) {
        (self.numbers, self.places_vary) = (0, false);
        self.above.clear();
    }

    /// Whether `cell` lacks all or part of the unit of the cell above, and so perhaps digits too.
    pub fn lacks_unit(&self, cell: &str) -> bool {
        let (suffix, above) = (unit(cell), unit(&self.above));
        cell.starts_with(|c: char| c.is_ascii_digit())
            && suffix.len() < above.len()
            && above.starts_with(suffix)
            && !(suffix.is_empty() && places(cell) > 0 && places(cell) >= places(&self.above))
    }

    /// Whether `cell` has lost digits. This is for the last line, with a newline, of a tool that
    /// fills every cell and keeps its decimal places. A spreadsheet pads short rows and drops zero
    /// decimals.
    pub fn lacks_digits(&self, cell: &str, rises: bool) -> bool {
        let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
        let has_decimals = self.numbers > 1 && !self.places_vary && places(&self.above) > 0;
        digits(cell) == cell.len()
            && cell.len() < digits(&self.above)
            && (cell.is_empty() || has_decimals || rises)
    }

    /// Judges the last cell of a line without a newline. A cumulative column `rises`.
    pub fn judge(&self, cell: &str, rises: bool) -> Cell {
        let is_open = |text: &str| text.ends_with(|c: char| c.is_ascii_digit() || c == '.');
        let fixed = if self.numbers > 1 && !self.places_vary { places(&self.above) } else { 0 };
        let number = |text: &str| text.parse::<f64>().ok();
        let falls = number(cell).zip(number(&self.above)).is_some_and(|(now, above)| now < above);
        let lacks_unit = self.numbers > 0 && !is_open(&self.above);
        if !is_open(cell) || (fixed > 0 && places(cell) >= fixed) {
            Cell::Whole
        } else if lacks_unit || fixed > 0 || (rises && falls && cell.len() < self.above.len()) {
            Cell::Cut
        } else {
            Cell::Doubtful
        }
    }
}

/// What follows the last digit.
fn unit(cell: &str) -> &str {
    let end = cell.rsplit(|c: char| c.is_ascii_digit()).next().unwrap_or_default();
    end.trim_start_matches(['.', ',', ' '])
}

fn places(cell: &str) -> usize {
    let fraction = cell.rsplit_once(['.', ',']).map_or("", |(_, fraction)| fraction);
    fraction.bytes().take_while(u8::is_ascii_digit).count()
}
