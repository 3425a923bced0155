//! Asks the program's MPI about its handles, using only functions of the standard.

use core::ffi::CStr;
use core::mem::transmute_copy;

use super::elf::Object;
use super::next;
use crate::interface::{INTERFACES, Interface, OPEN_MPI, STANDARD};

/// A handle of MPICH's is an `int`, and fills the lower half.
pub type Handle = u64;
type Ask<T> = extern "C" fn(Handle, &mut T) -> i32;

pub struct Library {
    pub interface: Interface,
    object: Object,
    type_size: Ask<i64>,
    elements: extern "C" fn(u64, Handle, &mut i64) -> i32,
    is_inter: Ask<i32>,
    group: Ask<Handle>,
    remote_group: Ask<Handle>,
    window_group: Ask<Handle>,
    group_size: Ask<i32>,
    group_rank: Ask<i32>,
    translate: extern "C" fn(Handle, i32, &i32, Handle, &mut i32) -> i32,
    free_group: extern "C" fn(&mut Handle) -> i32,
}

/// The group that a call's peer is a rank of.
#[derive(Clone, Copy)]
pub enum GroupOf {
    /// The remote group of an intercommunicator, and otherwise the only group.
    Communicator(Handle),
    OwnGroup(Handle),
    Window(Handle),
}

/// The object that holds the program's MPI, unless that lacks the `PMPI_` interface.
pub fn locate() -> Option<Object> {
    super::elf::holding(next::find(next::OF_REAL_MPI).filter(|_| next::has_chosen())?)
}

fn function<F>(object: &Object, name: &CStr) -> Option<F> {
    // SAFETY: the callers give the type that the standard does.
    object.address_of(name).map(|address| unsafe { transmute_copy(&address) })
}

fn answer<T: Default>(ask: impl FnOnce(&mut T) -> i32) -> Option<T> {
    let mut answer = T::default();
    (ask(&mut answer) == 0).then_some(answer)
}

impl Library {
    /// Also returns the index of the library's interface. This may be called before `MPI_Init`.
    pub fn open(object: Object) -> Option<(usize, Self)> {
        let place =
            INTERFACES.iter().position(|known| object.definition(known.unique_symbol).is_some())?;
        if INTERFACES[place] == STANDARD {
            let version: extern "C" fn(&mut i32, &mut i32) -> i32 =
                function(&object, STANDARD.unique_symbol)?;
            answer(|major| version(major, &mut 0)).filter(|major| *major == 1)?;
        }
        let library = Self {
            interface: INTERFACES[place],
            object,
            type_size: function(&object, c"PMPI_Type_size_x")?,
            elements: function(&object, c"PMPI_Get_elements_x")?,
            is_inter: function(&object, c"PMPI_Comm_test_inter")?,
            group: function(&object, c"PMPI_Comm_group")?,
            remote_group: function(&object, c"PMPI_Comm_remote_group")?,
            window_group: function(&object, c"PMPI_Win_get_group")?,
            group_size: function(&object, c"PMPI_Group_size")?,
            group_rank: function(&object, c"PMPI_Group_rank")?,
            translate: function(&object, c"PMPI_Group_translate_ranks")?,
            free_group: function(&object, c"PMPI_Group_free")?,
        };
        Some((place, library))
    }

    fn predefined(&self, value: u64, from_fortran: &CStr) -> Option<Handle> {
        if self.interface != OPEN_MPI {
            return Some(value);
        }
        Some(function::<extern "C" fn(u64) -> Handle>(&self.object, from_fortran)?(value))
    }

    pub fn byte(&self) -> Option<Handle> {
        self.predefined(self.interface.byte, c"PMPI_Type_f2c")
    }

    pub fn nulls(&self) -> impl Iterator<Item = Handle> {
        let kinds = [c"PMPI_Comm_f2c", c"PMPI_Type_f2c", c"PMPI_Win_f2c"];
        self.interface
            .nulls
            .into_iter()
            .zip(kinds)
            .filter_map(|(null, kind)| self.predefined(null, kind))
    }

    /// Call this only after `MPI_Init`.
    pub fn is_thread_multiple(&self) -> bool {
        let query = function::<extern "C" fn(&mut i32) -> i32>(&self.object, c"PMPI_Query_thread");
        query.and_then(|query| answer(|level| query(level))) == Some(self.interface.thread_multiple)
    }

    pub fn is_in(&self, object: &Object) -> bool {
        object.address_of(c"PMPI_Type_size_x") == Some(self.type_size as usize)
    }

    /// The group of all ranks, after `MPI_Init` or in a session.
    pub fn world(&self, session: Option<Handle>) -> Option<Handle> {
        let Some(session) = session else {
            // `MPI_Init` may have gone to a stub that precedes this library.
            let is_started =
                function::<extern "C" fn(&mut i32) -> i32>(&self.object, c"PMPI_Initialized")?;
            answer(|flag| is_started(flag)).filter(|flag| *flag != 0)?;
            let world = self.predefined(self.interface.world, c"PMPI_Comm_f2c")?;
            return self.group(GroupOf::OwnGroup(world));
        };
        let of_set: extern "C" fn(Handle, *const core::ffi::c_char, &mut Handle) -> i32 =
            function(&self.object, c"PMPI_Group_from_session_pset")?;
        answer(|group| of_set(session, c"mpi://WORLD".as_ptr(), group))
    }

    /// Reads an argument as a handle.
    pub fn handle(&self, word: u64) -> Handle {
        if self.interface.has_narrow_handles { word & 0xffff_ffff } else { word }
    }

    /// Reads a handle from an array, which must have that index.
    pub unsafe fn handle_in(&self, list: u64, index: u64) -> Handle {
        // SAFETY: the caller ensures that the index is in range.
        unsafe {
            if self.interface.has_narrow_handles {
                (*(list as *const u32).add(index as usize)).into()
            } else {
                *(list as *const u64).add(index as usize)
            }
        }
    }

    pub fn type_size(&self, datatype: Handle) -> Option<u64> {
        answer(|size| (self.type_size)(datatype, size))?.try_into().ok()
    }

    pub fn received(&self, status: u64, byte: Handle) -> Option<u64> {
        answer(|count| (self.elements)(status, byte, count))?.try_into().ok()
    }

    pub fn group(&self, group_of: GroupOf) -> Option<Handle> {
        let (ask, handle) = match group_of {
            GroupOf::Communicator(handle) if answer(|flag| (self.is_inter)(handle, flag))? != 0 => {
                (self.remote_group, handle)
            }
            GroupOf::Communicator(handle) | GroupOf::OwnGroup(handle) => (self.group, handle),
            GroupOf::Window(handle) => (self.window_group, handle),
        };
        answer(|group| ask(handle, group))
    }

    pub fn with_group<T>(
        &self,
        group_of: GroupOf,
        look: impl FnOnce(Handle) -> Option<T>,
    ) -> Option<T> {
        let group = self.group(group_of)?;
        let found = look(group);
        self.free(group);
        found
    }

    pub fn free(&self, mut group: Handle) {
        (self.free_group)(&mut group);
    }

    pub fn size(&self, group: Handle) -> Option<u32> {
        answer(|size| (self.group_size)(group, size))?.try_into().ok()
    }

    pub fn rank(&self, group: Handle) -> Option<u32> {
        answer(|rank| (self.group_rank)(group, rank))?.try_into().ok()
    }

    /// `None` for a process that is not in `to`.
    pub fn translate(&self, rank: u32, from: Handle, to: Handle) -> Option<u32> {
        answer(|found| (self.translate)(from, 1, &(rank as i32), to, found))?.try_into().ok()
    }
}
