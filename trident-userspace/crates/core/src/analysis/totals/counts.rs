//! The sums of one job, task or part of the node, as a flat row of integers.

/// One entity's sums, in the columns of a [`Layout`](super::Layout). Missing columns are zero.
#[derive(Clone, Debug, Default)]
pub struct Counts(pub(super) Vec<i128>);

impl Counts {
    pub fn pack(&self) -> PackedCounts {
        PackedCounts(postcard::to_allocvec(&self.0).expect("integers serialise").as_slice().into())
    }

    pub fn sum(&self, columns: &[usize]) -> f64 {
        columns.iter().map(|column| self.get(*column)).sum::<i128>() as f64
    }

    pub fn is_zero(&self) -> bool {
        self.0.iter().all(|sum| *sum == 0)
    }

    pub(super) fn grow(&mut self, length: usize) {
        if self.0.len() < length {
            self.0.resize(length, 0);
        }
    }

    pub(super) fn get(&self, index: usize) -> i128 {
        self.0.get(index).copied().unwrap_or(0)
    }
}

/// [`Counts`] as variable-length integers: a short task's take 1 to 4 bytes each instead of 16.
#[derive(Clone, Debug, Default)]
pub struct PackedCounts(Box<[u8]>);

impl PackedCounts {
    pub fn unpack(&self) -> Counts {
        if self.0.is_empty() {
            return Counts::default();
        }
        Counts(postcard::from_bytes(&self.0).expect("only `pack` writes these bytes"))
    }
}
