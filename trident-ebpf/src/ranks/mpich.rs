//! Follows the calls that make MPICH's objects.
//!
//! Its family shares the handles' values, but not what lies behind them. So a datatype's size is
//! worked out from its constructor, and a communicator gets a name that all its members arrive at
//! alone, under which each says where it sits.

use trident_ebpf::mpi::{Handle, Probe, Role, UNKNOWN, among, shape, total};

use super::{
    Caller,
    arguments::{natural, read, read_natural},
    checked_once, known,
    walk::pass,
};

const COMM_WORLD: u64 = 0x4400_0000;
pub const COMM_SELF: u64 = 0x4400_0001;
const COMM_NULL: u64 = 0x0400_0000;
const COMM_TYPE_SHARED: u64 = 1;
/// The top byte of a built-in datatype, whose second byte is its size.
const BUILT_IN: u64 = 0x4c;
/// `MPI_FLOAT_INT` and the four pairs after it, and their sizes, a byte each.
const FIRST_PAIR: u64 = 0x8c00_0000;
const PAIR_SIZES: u64 = u64::from_le_bytes([8, 12, 12, 6, 20, 0, 0, 0]);
const MOST_DIMENSIONS: u64 = 4;

const BLANK: Handle =
    Handle { among: among::UNKNOWN, rank: UNKNOWN, size: UNKNOWN, name: 0, children: 0, grid: 0 };

/// A hash that is none of [`among`], and not [`UNKNOWN`].
#[inline(always)]
pub fn mix(name: u64, with: u64) -> u64 {
    let mixed = (name ^ with).wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 2 | 1 << 62
}

impl Caller {
    #[inline(always)]
    pub fn mpich_size(&self, datatype: u64) -> Option<u64> {
        match datatype.wrapping_sub(FIRST_PAIR) {
            _ if datatype >> 24 == BUILT_IN => Some(datatype >> 8 & 0xff),
            pair @ 0..5 => Some(PAIR_SIZES >> (8 * pair) & 0xff),
            _ => Some(self.handle(datatype)?.size),
        }
    }

    /// The call's communicator, group or window.
    #[inline(always)]
    pub fn communicator(&mut self) -> Option<&'static mut Handle> {
        match self.handle_argument(Role::Communicator) {
            // SAFETY: it lives as long as the program.
            COMM_WORLD => Some(unsafe { &mut *core::ptr::from_mut(&mut self.rank.world) }),
            other => self.handle(other),
        }
    }

    /// Says where this rank sits among `members`: at `number`, or with a `parent` sorted by it.
    #[inline(always)]
    fn sit(&mut self, members: u64, number: u64, parent: Option<u64>) {
        let what = if parent.is_some() { total::SORTED_SEAT } else { total::SEAT };
        if let Some(totals) = self.totals(&self.key(what, members, number as u32)) {
            totals[1] = parent.unwrap_or(0);
        }
    }

    #[inline(always)]
    pub fn follow(&mut self) {
        match self.thread.probe.shape() {
            shape::TYPE_BLOCKS..=shape::TYPE_SUBARRAY => self.make_type(),
            shape::GROUP..=shape::FROM_GROUP => self.make_of_group(),
            shape::ASK_RANK | shape::ASK_SIZE => self.overhear(),
            _ => self.make_communicator(),
        };
    }
}

checked_once! {
    mpi_make_type fn make_type(caller) {
        let (made, old) = (caller.handle_out()?, caller.handle_argument(Role::Type));
        let lists = [caller.argument(Role::SecondCount), caller.argument(Role::Type)];
        caller.forget(made);
        let count = caller.count(Role::Count)?;
        let elements = match caller.thread.probe.shape() {
            shape::TYPE_BLOCKS => count * caller.count(Role::SecondCount)?,
            shape::TYPE_LISTED => caller.walk(pass::SUM, count, lists)?,
            shape::TYPE_SUBARRAY => caller.walk(pass::PRODUCT, natural(count)?, lists)?,
            _ => UNKNOWN,
        };
        let size = match known(elements) {
            Some(elements) => known(caller.bytes(elements, old))?,
            None => caller.walk(pass::BYTES, count, lists)?,
        };
        caller.remember(made, &Handle { size, ..BLANK });
        None
    }
}

checked_once! {
    /// For the calls that all members of the parent make, and so in the same order.
    mpi_make_comm fn make_communicator(caller) {
        let made = caller.handle_out()?;
        caller.forget(made);
        let parent = caller.communicator()?;
        parent.children += 1;
        if made == COMM_NULL {
            return None;
        }
        let (mut own, count) = (*parent, natural(caller.argument(Role::Count)));
        (own.name, own.children) = (mix(parent.name, parent.children), 0);
        let key = caller.argument(Role::SecondCount);
        let (colour, key) = match caller.thread.probe.shape() {
            shape::SPLIT => (count?, key),
            shape::SPLIT_BY_HOST if count == Some(COMM_TYPE_SHARED) => (caller.rank.host, key),
            shape::SPLIT_BY_HOST => return None,
            shape::SUBGRID => (known(caller.divide_grid(own.grid, own.rank))?, 0),
            other => {
                if other == shape::GRID {
                    own.size = caller.walk(pass::PRODUCT, count?, [key, 0])?;
                    own.grid = known(caller.pack_grid(count?)).unwrap_or(0);
                } else if caller.has(Role::Count) {
                    own.size = count?;
                }
                caller.remember(made, &own);
                return None;
            }
        };
        let name = mix(own.name, colour);
        own = Handle { among: name, name, ..BLANK };
        if caller.thread.probe.shape() == shape::SUBGRID {
            let Handle { rank, size, grid, .. } = caller.thread.message;
            (own.rank, own.size, own.grid) = (rank, size, grid);
            caller.sit(name, rank, None);
        } else if parent.among == among::UNKNOWN {
            return None;
        } else {
            caller.sit(name, key, Some(parent.among));
        }
        caller.remember(made, &own);
        None
    }
}

checked_once! {
    mpi_pack_grid fn pack_grid(caller, dimensions) {
        let (list, mut grid) = (caller.argument(Role::SecondCount), 0);
        for index in 0..MOST_DIMENSIONS {
            if index < dimensions {
                grid = grid << 16 | u64::from(u16::try_from(read_natural(list + index * 4)?).ok()?);
            }
        }
        (dimensions <= MOST_DIMENSIONS).then_some(grid)
    }
}

checked_once! {
    /// Returns which subgrid holds `rank`, and leaves that in the thread's message.
    mpi_divide_grid fn divide_grid(caller, grid, rank) {
        let (kept, mut rest) = (caller.argument(Role::SecondCount), known(rank)?);
        let (mut own, mut colour, mut shift) = (Handle { rank: 0, size: 1, ..BLANK }, 0, 0);
        let mut index = u64::from(grid.checked_ilog2()? / 16);
        for dimension in 0..MOST_DIMENSIONS {
            let extent = grid >> (16 * dimension) & 0xffff;
            let Some(coordinate) = rest.checked_rem(extent) else { break };
            rest /= extent;
            if read::<u32>(kept + index * 4)? == 0 {
                colour = colour * extent + coordinate;
            } else {
                own.rank += coordinate * own.size;
                own.size *= extent;
                own.grid |= extent << shift;
                shift += 16;
            }
            index = index.wrapping_sub(1);
        }
        caller.thread.message = own;
        Some(colour)
    }
}

checked_once! {
    /// A group is named for its members, so that no order of calls matters.
    mpi_make_group fn make_of_group(caller) {
        let made = caller.handle_out()?;
        caller.forget(made);
        let mut own = Handle { children: 0, grid: 0, ..*caller.communicator()? };
        match caller.thread.probe.shape() {
            shape::GROUP => {}
            shape::FROM_GROUP if made == COMM_NULL => return None,
            shape::FROM_GROUP => own.name = mix(own.among, 0),
            _ if own.among == among::UNKNOWN => return None,
            other => {
                let length = natural(caller.argument(Role::Count))?;
                let walk = &mut caller.thread.walk;
                (walk.sought, walk.found, walk.lower) = (known(own.rank)?, UNKNOWN, 0);
                let listed = caller.walk(pass::RANKS, length, [caller.argument(Role::SecondCount), 0])?;
                own.among = mix(mix(own.among, other.into()), listed);
                let walk = &caller.thread.walk;
                (own.rank, own.size) = match known(walk.found) {
                    _ if other == shape::INCLUDE => (walk.found, length),
                    Some(_) => return None,
                    None => (own.rank - walk.lower, known(own.size)? - length),
                };
                if let Some(rank) = known(own.rank) {
                    caller.sit(own.among, rank, None);
                }
            }
        }
        caller.remember(made, &own);
        None
    }
}

checked_once! {
    /// The application asks for its rank or a size. Another rank than expected means that the
    /// library has reordered a topology.
    mpi_overhear fn overhear(caller) {
        let answer = read_natural(caller.argument(Role::Out))?;
        let handle = caller.handle_argument(Role::Communicator);
        if handle != COMM_WORLD && caller.handle(handle).is_none() {
            caller.remember(handle, &BLANK);
        }
        let own = caller.communicator()?;
        if caller.thread.probe.shape() == shape::ASK_SIZE {
            own.size = answer;
        } else if known(core::mem::replace(&mut own.rank, answer))? != answer && handle != COMM_WORLD {
            own.among = among::UNKNOWN;
        }
        None
    }
}

/// Whether the probe is one that is only there to [`Caller::overhear`].
#[inline(always)]
pub fn is_question(probe: Probe) -> bool {
    probe.shape() >= shape::ASK_RANK
}
