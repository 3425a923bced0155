//! A line that its writer did not finish. A monitor that is killed leaves a part of one, in which
//! `100.00 W` may have become `1`. It has no line end until an editor adds one, and an editor may
//! also leave a whole line without. The cells above help to tell.

use trident_core::model::Note;

use crate::import::Skipped;

#[derive(PartialEq, Eq)]
pub enum Cell {
    Whole,
    Doubtful,
    Cut,
}

#[derive(Default)]
pub struct Ending {
    /// The latest number in the last column.
    above: String,
    /// How many of them there were, and whether they differed in their decimal places.
    numbers: u64,
    places_vary: bool,
    pub note: Option<Note>,
    /// Those that were left out although they have a line end.
    pub cut: Skipped,
}

impl Ending {
    /// Call with the last cell of each whole row.
    pub fn remember(&mut self, cell: &str) {
        if cell.starts_with(|c: char| c.is_ascii_digit()) {
            self.places_vary |= self.numbers > 0 && places(cell) != places(&self.above);
            self.numbers += 1;
            cell.clone_into(&mut self.above);
        }
    }

    /// The rows that follow may be written otherwise.
    pub fn forget(&mut self) {
        (self.numbers, self.places_vary) = (0, false);
        self.above.clear();
    }

    /// Whether it lacks all or part of the unit above, and perhaps digits too.
    pub fn lacks_unit(&self, cell: &str) -> bool {
        let (own, above) = (unit(cell), unit(&self.above));
        cell.starts_with(|c: char| c.is_ascii_digit())
            && own.len() < above.len()
            && above.starts_with(own)
            && !(own.is_empty() && places(cell) > 0 && places(cell) >= places(&self.above))
    }

    /// For the last line of a tool that fills every cell and keeps its decimal places, if it has a
    /// line end. A spreadsheet pads a short row, and drops the zeros after a decimal mark.
    pub fn lacks_digits(&self, cell: &str, rises: bool) -> bool {
        let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
        let has_decimals = self.numbers > 1 && !self.places_vary && places(&self.above) > 0;
        digits(cell) == cell.len()
            && cell.len() < digits(&self.above)
            && (cell.is_empty() || has_decimals || rises)
    }

    /// For a line without an end. `rises`: the column is of totals.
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
