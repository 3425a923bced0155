//! Decodes the predefined handles of MPICH's family and of the standard ABI.
//!
//! The object behind any other handle differs between libraries, and stays unknown.

use trident_ebpf::mpi::family;
use trident_mpi::interface::{MPICH, STANDARD};

use super::Caller;
use crate::maps::opaque;

/// MPICH: the top byte of a built-in datatype, whose second byte is its size.
const BUILT_IN: u64 = 0x4c;
/// The handle of `MPI_FLOAT_INT`, which four other pair types follow, and the sizes of all five.
const FIRST_PAIR: u64 = 0x8c00_0000;
const PAIR_SIZES: u64 = u64::from_le_bytes([8, 12, 12, 6, 20, 0, 0, 0]);

/// The sizes of the standard ABI's datatypes from 0x200 on. Zero marks an unused handle, or a
/// Fortran type whose size can vary.
#[rustfmt::skip]
static NAMED_SIZES: [u8; 64] = [
    0, 8, 8, 8, 0, 0, 0, 1, /**/ 2, 4, 8, 8, 2, 4, 8, 8,
    4, 0, 8, 8, 8, 0, 16, 16, /**/ 0, 0, 0, 0, 0, 0, 1, 0,
    16, 0, 0, 0, 32, 32, 0, 0, /**/ 8, 12, 12, 8, 6, 20, 0, 0,
    0, 0, 0, 0, 0, 0, 0, 0, /**/ 1, 1, 0, 0, 4, 0, 0, 0,
];

pub enum Predefined {
    World,
    OnlySelf,
}

impl Caller {
    #[inline(always)]
    pub fn predefined_size(&self, datatype: u64) -> Option<u64> {
        let size = match (self.rank.family, datatype) {
            (family::MPICH, _) if datatype >> 24 == BUILT_IN => datatype >> 8 & 0xff,
            (family::MPICH, _) => match datatype.wrapping_sub(FIRST_PAIR) {
                pair @ 0..5 => PAIR_SIZES >> (8 * pair) & 0xff,
                _ => 0,
            },
            (_, 0x200..0x240) => NAMED_SIZES[opaque(datatype) as usize % 64].into(),
            // The handle of a fixed-size type holds the size's logarithm in three bits.
            (_, 0x240..0x300) => 1 << (datatype >> 3 & 7),
            _ => 0,
        };
        (size != 0).then_some(size)
    }

    /// In both interfaces, the handle of `MPI_COMM_SELF` is one more than that of `MPI_COMM_WORLD`.
    #[inline(always)]
    pub fn predefined(&self, communicator: u64) -> Option<Predefined> {
        let world = if self.rank.family == family::MPICH { MPICH.world } else { STANDARD.world };
        match communicator.wrapping_sub(world) {
            0 => Some(Predefined::World),
            1 => Some(Predefined::OnlySelf),
            _ => None,
        }
    }
}
