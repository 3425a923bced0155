//! An exact number of page faults.

use anyhow::Result;
use memmap2::{Advice, MmapMut};

/// Pages in one mapping, which bounds the memory in use.
const BATCH: usize = 256;

/// Hands out pages that have never been touched.
#[derive(Default)]
pub struct Pages {
    mapping: Option<MmapMut>,
    used: usize,
}

impl Pages {
    /// Touches `count` new pages, which takes one fault each.
    pub fn touch(&mut self, count: usize) -> Result<()> {
        let size = rustix::param::page_size();
        for _ in 0..count {
            let mapping = match &mut self.mapping {
                Some(mapping) if self.used < BATCH => mapping,
                spent => {
                    self.used = 0;
                    let fresh = spent.insert(MmapMut::map_anon(BATCH * size)?);
                    // One fault must not map several pages. A kernel without huge pages refuses
                    // this advice, and does not need it.
                    fresh.advise(Advice::NoHugePage).ok();
                    fresh
                }
            };
            mapping[self.used * size] = 1;
            std::hint::black_box(&mapping);
            self.used += 1;
        }
        Ok(())
    }
}

pub fn take(count: usize) -> Result<()> {
    Pages::default().touch(count)
}
