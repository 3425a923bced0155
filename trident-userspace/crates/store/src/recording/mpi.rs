//! How MPI values are encoded as numbers in the file. `v4.sql` describes their tables.

use trident_core::model::mpi::{Communicator, Fate, Kind, Membership, Peer, Size};

pub const FATES: [Fate; 3] = [Fate::Running, Fate::Crashed, Fate::Finalized];
pub const KINDS: [Kind; Kind::ALL.len()] = [
    Kind::Send,
    Kind::Receive,
    Kind::Collective,
    Kind::OneSided,
    Kind::Wait,
    Kind::Poll,
    Kind::Lifetime,
    Kind::Other,
];

/// What a row of `stored_traffic` counts.
#[derive(Clone, Copy)]
pub enum Class {
    Size(Size),
    Peer(Peer),
}

/// The columns `class`, `communicator` and `number`.
pub type ClassCells = (u8, i64, u32);

impl Class {
    pub fn cells(self) -> ClassCells {
        match self {
            Self::Size(Size::Bits(bits)) => (0, 0, bits.into()),
            Self::Size(Size::Unknown) => (1, 0, 0),
            Self::Peer(Peer::World(rank)) => (2, 0, rank),
            Self::Peer(Peer::Member(within, rank)) => (3, within.0.cast_signed(), rank),
            Self::Peer(Peer::Unknown) => (4, 0, 0),
        }
    }

    pub fn from_cells((class, within, number): ClassCells) -> Option<Self> {
        Some(match class {
            0 => Self::Size(Size::Bits(number.try_into().ok().filter(|bits| *bits <= 64)?)),
            1 => Self::Size(Size::Unknown),
            2 => Self::Peer(Peer::World(number)),
            3 => Self::Peer(Peer::Member(communicator(within), number)),
            4 => Self::Peer(Peer::Unknown),
            _ => return None,
        })
    }
}

/// The columns `sorted`, `number` and `parent`.
pub type MembershipCells = (bool, i64, Option<i64>);

pub fn membership_cells(membership: Membership) -> MembershipCells {
    match membership {
        Membership::At(rank) => (false, rank.into(), None),
        Membership::Sorted { key, parent } => {
            (true, key.into(), parent.map(|id| id.0.cast_signed()))
        }
    }
}

pub fn membership((sorted, number, parent): MembershipCells) -> Option<Membership> {
    Some(if sorted {
        Membership::Sorted { key: number.try_into().ok()?, parent: parent.map(communicator) }
    } else {
        Membership::At(number.try_into().ok()?)
    })
}

pub fn communicator(cell: i64) -> Communicator {
    Communicator(cell.cast_unsigned())
}
