//! A last line that has no line end. An editor leaves a whole line so, but a monitor that is killed
//! leaves a part of one, in which `100.00 W` may have become `1`. The cells above help to tell.

use crate::model::Note;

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

    /// `rises`: the column is of totals.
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

fn places(cell: &str) -> usize {
    let fraction = cell.rsplit_once(['.', ',']).map_or("", |(_, fraction)| fraction);
    fraction.bytes().take_while(u8::is_ascii_digit).count()
}
