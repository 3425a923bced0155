//! Reads Open MPI's objects, which its handles point to.
//!
//! The offsets below are those of Open MPI 2 to 5. The offsets in a communicator and in a window
//! differ between builds, so they are searched for. No object is read until that search has found a
//! consistent `MPI_COMM_WORLD`.

use super::arguments::{read, read_natural};
use super::{Caller, global_method, known};

/// In `ompi_group_t`.
const GROUP_SIZE: u64 = 16;
const GROUP_RANK: u64 = 20;
const GROUP_MEMBERS: u64 = 32;
/// In `ompi_proc_t`: the id of the process's launch, followed by its rank.
const PROCESS_NAME: u64 = 40;
/// In `opal_datatype_t`.
const DATATYPE_SIZE: u64 = 24;
/// The communicator in `ompi_request_t`, and the type in the `mca_pml_base_request_t` that extends
/// it. A second copy of the communicator follows the type.
const REQUEST_COMMUNICATOR: u64 = 152;
const REQUEST_TYPE: u64 = 168;
/// In the `ob1` and `cm` layers, the request types below this value are sends.
const FIRST_RECEIVE: u32 = 2;
/// The words of a communicator or a window that are searched.
const SEARCHED: core::ops::Range<u64> = 8..80;
/// The search in `MPI_COMM_WORLD` is given up after this many tries.
const MAX_SEARCHES: u64 = 100;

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

    /// `None` if the request is not laid out as expected.
    #[inline(always)]
    pub fn is_open_mpi_send(&self, request: u64) -> Option<bool> {
        let communicator: u64 = read(request + REQUEST_COMMUNICATOR)?;
        let [kind, again]: [u64; 2] = read(request + REQUEST_TYPE)?;
        let is_expected = again == communicator && self.is_group(self.group_of(communicator)?);
        is_expected.then_some((kind as u32) < FIRST_RECEIVE)
    }

    /// Every Open MPI object starts with a pointer to its class.
    #[inline(always)]
    fn is_group(&self, object: u64) -> bool {
        self.rank.groups_at != 0 && read(object) == Some(self.rank.group_class)
    }

    /// The size of a group, and this process's rank in it.
    #[inline(always)]
    pub fn size_and_rank_in(group: u64) -> [Option<u64>; 2] {
        [read_natural(group + GROUP_SIZE), read_natural(group + GROUP_RANK)]
    }

    #[inline(always)]
    pub fn world_rank(&self, group: u64, member: u64) -> Option<u64> {
        let name = name_of(group, member)?;
        (name as u32 == self.rank.launch as u32).then_some(name >> 32)
    }
}

/// A member that this process has not communicated with has no object. Its pointer is instead an
/// odd word that encodes its name.
#[inline(always)]
fn name_of(group: u64, member: u64) -> Option<u64> {
    let process: u64 = read(read::<u64>(group + GROUP_MEMBERS)? + member * 8)?;
    if process & 1 == 0 {
        read(process + PROCESS_NAME)
    } else {
        Some(process & !0xffff | process >> 1 & 0x7fff)
    }
}

global_method! {
    /// Looks for the local and remote groups of `MPI_COMM_WORLD`: two equal, adjacent pointers.
    mpi_find_world fn find_world(caller) {
        if caller.rank.searches >= MAX_SEARCHES {
            return None;
        }
        caller.rank.searches += 1;
        let world: u64 = read(caller.rank.world_slot)?;
        SEARCHED.into_iter().find_map(|word| known(caller.try_groups(world, word * 8)))
    }
}

global_method! {
    mpi_window_group fn group_of_window(caller, window) {
        match caller.rank.window_group_at {
            0 if caller.rank.groups_at == 0 => None,
            0 => SEARCHED.into_iter().find_map(|word| known(caller.try_window(window, word * 8))),
            offset => Some(caller.try_window(window, offset)),
        }
    }
}

global_method! {
    mpi_try_window fn try_window(caller, window, offset) {
        let group = read(window + offset).filter(|group| caller.is_group(*group))?;
        caller.rank.window_group_at = offset;
        Some(group)
    }
}

global_method! {
    mpi_try_groups fn try_groups(caller, world, offset) {
        let [group, remote]: [u64; 2] = read(world + offset)?;
        let [size, rank] = Caller::size_and_rank_in(group);
        let (size, rank) = (size?, rank?);
        let name = name_of(group, rank)?;
        if group != remote || rank >= size || name >> 32 != rank {
            return None;
        }
        let state = &mut *caller.rank;
        (state.world_size, state.world_rank, state.group_class) = (size, rank, read(group)?);
        (state.launch, state.groups_at) = (name, offset);
        Some(0)
    }
}
