//! Which code a process has at which address.

use std::rc::Rc;

use trident_symbols::Ranges;

use super::binaries::Region;
use crate::sources::process::Mapping;

/// The kernel does not report unmapping. With more segments than this, most must be stale.
const MAX_SEGMENTS: usize = 2 * Mapping::MAX;

#[derive(Clone)]
struct Segment {
    /// Added to an address to get its offset in the file.
    bias: u64,
    region: Rc<Region>,
}

#[derive(Clone, Default)]
pub struct AddressSpace(Ranges<Segment>);

impl AddressSpace {
    pub fn map(&mut self, Mapping { addresses, offset, content }: Mapping) {
        let region = Rc::new(Region::new(content));
        let bias = offset.wrapping_sub(addresses.start);
        self.0.insert(addresses, Segment { bias, region });
    }

    /// Adds `mappings` only where no mapping is known yet.
    pub fn fill_gaps(&mut self, mappings: Vec<Mapping>) {
        let known = std::mem::take(&mut self.0);
        for mapping in mappings {
            self.map(mapping);
        }
        self.0.overlay(known);
    }

    /// Returns the region at `address`, and the address's offset in the file.
    pub fn find(&self, address: u64) -> Option<(&Region, u64)> {
        self.0.get(address).map(|segment| (&*segment.region, address.wrapping_add(segment.bias)))
    }

    pub fn is_full(&self) -> bool {
        self.0.values().len() >= MAX_SEGMENTS
    }

    pub fn bytes(&self) -> usize {
        self.0.values().map(|segment| segment.region.content.bytes()).sum()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::sources::process::Content;

    #[test]
    fn finds_the_running_test_in_its_own_file() {
        let mut space = AddressSpace::default();
        space.fill_gaps(Mapping::all_of(std::process::id()));
        let address = (finds_the_running_test_in_its_own_file as fn() as usize) as u64;
        let (region, _) = space.find(address).unwrap();
        let executable = std::env::current_exe().unwrap();
        assert!(matches!(&region.content, Content::File(file) if file.path == executable));
        assert!(space.find((&raw const address) as u64).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn each_address_shows_what_was_last_mapped_there(
            mappings in prop::collection::vec((0..40_u64, 1..20_u64, 0..1000_u64), 0..12),
        ) {
            let (mut space, mut offsets) = (AddressSpace::default(), [None; 64]);
            for (start, length, offset) in mappings {
                space.map(Mapping::new(start..start + length, offset, ([0, 0], 1), b"/file"));
                for at in 0..length {
                    offsets[usize::try_from(start + at).unwrap()] = Some(offset + at);
                }
            }
            for (address, expected) in (0..).zip(offsets) {
                prop_assert_eq!(space.find(address).map(|(_, offset)| offset), expected);
            }
        }
    }
}
