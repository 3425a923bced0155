#[inline(never)]
pub fn total(cells: &[f64]) -> f64 {
    let mut sum = 1.0;
    for cell in cells { // cells
        sum = (sum * 3.0 + 1.0) / (cell * cell + 2.0) + 5.0;
    }
    sum
}
