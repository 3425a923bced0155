//! Which code a process has at which address.

use std::{cell::RefCell, rc::Rc};

use trident_symbols::Ranges;

use super::binaries::Link;
use crate::sources::process::{Content, Mapping};

/// A space with more has lost track of what was unmapped, of which the kernel does not tell.
const MAX_PIECES: usize = 2 * Mapping::MAX;

/// What a mapping shows, in every process that has inherited it.
pub struct Region {
    pub content: Content,
    pub link: RefCell<Link>,
}

#[derive(Clone)]
struct Piece {
    /// From an address to its offset in the file.
    shift: u64,
    region: Rc<Region>,
}

#[derive(Clone, Default)]
pub struct Space(Ranges<Piece>);

impl Space {
    pub fn map(&mut self, Mapping { addresses, offset, content }: Mapping) {
        let region = Rc::new(Region { content, link: RefCell::default() });
        let shift = offset.wrapping_sub(addresses.start);
        self.0.insert(addresses, Piece { shift, region });
    }

    /// Adds what it does not have itself.
    pub fn underlay(&mut self, mappings: Vec<Mapping>) {
        let own = std::mem::take(&mut self.0);
        for mapping in mappings {
            self.map(mapping);
        }
        self.0.overlay(own);
    }

    /// What lies at `address`, and the offset in it.
    pub fn find(&self, address: u64) -> Option<(&Region, u64)> {
        self.0.get(address).map(|piece| (&*piece.region, address.wrapping_add(piece.shift)))
    }

    pub fn is_full(&self) -> bool {
        self.0.values().len() >= MAX_PIECES
    }

    pub fn bytes(&self) -> usize {
        self.0.values().map(|piece| piece.region.content.bytes()).sum()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn finds_the_running_test_in_its_own_file() {
        let mut space = Space::default();
        space.underlay(Mapping::all_of(std::process::id()));
        let address = (finds_the_running_test_in_its_own_file as fn() as usize) as u64;
        let (region, _) = space.find(address).unwrap();
        let own = std::env::current_exe().unwrap();
        assert!(matches!(&region.content, Content::File(file) if file.path == own));
        assert!(space.find((&raw const address) as u64).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn each_address_shows_what_was_last_mapped_there(
            mappings in prop::collection::vec((0..40_u64, 1..20_u64, 0..1000_u64), 0..12),
        ) {
            let (mut space, mut offsets) = (Space::default(), [None; 64]);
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
