//! Reads Open MPI's objects, which its handles point to.
//!
//! The offsets below are those of its versions 2 to 5. Only a communicator's differ between builds;
//! they are searched for, and unless the world then makes sense, nothing is read.

use trident_ebpf::mpi::among;

use super::{
    Caller,
    arguments::{read, read_natural},
    checked_once, known,
};

/// In `ompi_group_t`.
const GROUP_SIZE: u64 = 16;
const GROUP_RANK: u64 = 20;
const GROUP_MEMBERS: u64 = 32;
/// In `ompi_proc_t`: the id of its launch, and then its rank.
const PROCESS_NAME: u64 = 40;
/// In `opal_datatype_t`.
const DATATYPE_SIZE: u64 = 24;
/// The words of `ompi_communicator_t` that are searched, and how often.
const SEARCHED: core::ops::Range<u64> = 16..80;
const MOST_SEARCHES: u64 = 100;

impl Caller {
    #[inline(always)]
    pub fn open_mpi_size(&self, datatype: u64) -> Option<u64> {
        if self.rank.groups_at == 0 { None } else { read(datatype + DATATYPE_SIZE) }
    }

    /// The group that a communicator's peers are in.
    #[inline(always)]
    pub fn group_of(&self, communicator: u64) -> Option<u64> {
        if self.rank.groups_at == 0 { None } else { read(communicator + self.rank.groups_at + 8) }
    }

    /// Its size, and our rank in it.
    #[inline(always)]
    pub fn seat_in(group: u64) -> [Option<u64>; 2] {
        [read_natural(group + GROUP_SIZE), read_natural(group + GROUP_RANK)]
    }

    #[inline(always)]
    pub fn world_rank(&self, group: u64, member: u64) -> Option<u64> {
        let name = name_of(group, member)?;
        (name as u32 == self.rank.launch as u32).then_some(name >> 32)
    }
}

/// A member that has not been spoken to has no object, but an odd word that holds its name.
#[inline(always)]
fn name_of(group: u64, member: u64) -> Option<u64> {
    let process: u64 = read(read::<u64>(group + GROUP_MEMBERS)? + member * 8)?;
    if process & 1 == 0 {
        read(process + PROCESS_NAME)
    } else {
        Some(process & !0xffff | process >> 1 & 0x7fff)
    }
}

checked_once! {
    /// Looks for the world's local and remote groups: two pointers side by side, and alike.
    mpi_find_world fn find_world(caller) {
        if caller.rank.searches >= MOST_SEARCHES {
            return None;
        }
        caller.rank.searches += 1;
        let world: u64 = read(caller.rank.world_slot)?;
        SEARCHED.into_iter().find_map(|word| known(caller.try_groups(world, word * 8)))
    }
}

checked_once! {
    mpi_try_groups fn try_groups(caller, world, offset) {
        let [group, remote]: [u64; 2] = read(world + offset)?;
        let [size, rank] = Caller::seat_in(group);
        let (size, rank) = (size?, rank?);
        let name = name_of(group, rank)?;
        if group != remote || rank >= size || name >> 32 != rank {
            return None;
        }
        let own = &mut *caller.rank;
        (own.world.among, own.world.size, own.world.rank) = (among::WORLD, size, rank);
        (own.launch, own.groups_at) = (name, offset);
        Some(0)
    }
}
