//! The constants in which MPI's binary interfaces differ.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interface {
    pub name: &'static str,
    /// A symbol that no interface later in [`INTERFACES`] defines.
    pub unique_symbol: &'static core::ffi::CStr,
    /// Handles are `int`s, and not pointers.
    pub has_narrow_handles: bool,
    /// `MPI_COMM_WORLD` and `MPI_BYTE`. Open MPI's C handles are addresses, so its values here are
    /// the Fortran handles.
    pub world: u64,
    pub byte: u64,
    /// Likewise the null communicator, datatype and window.
    pub nulls: [u64; 3],
    pub thread_multiple: i32,
    pub no_process: i32,
    /// `MPI_ROOT`: the root of a collective between two groups, which passes no data of its own.
    pub root: i32,
    pub in_place: u64,
    pub no_status: u64,
    /// The offset of `MPI_SOURCE` in `MPI_Status`.
    pub source_at: u64,
}

pub const OPEN_MPI: Interface = Interface {
    name: "Open MPI",
    unique_symbol: c"ompi_mpi_comm_world",
    has_narrow_handles: false,
    world: 0,
    byte: 1,
    nulls: [2, 0, 0],
    thread_multiple: 3,
    no_process: -2,
    root: -4,
    in_place: 1,
    no_status: 0,
    source_at: 0,
};

pub const MPICH: Interface = Interface {
    name: "MPICH",
    unique_symbol: c"MPIR_Dup_fn",
    has_narrow_handles: true,
    world: 0x4400_0000,
    byte: 0x4c00_010d,
    nulls: [0x0400_0000, 0x0c00_0000, 0x2000_0000],
    thread_multiple: 3,
    no_process: -1,
    root: -3,
    in_place: u64::MAX,
    no_status: 1,
    source_at: 8,
};

/// The standard ABI, from MPI 5 on.
pub const STANDARD: Interface = Interface {
    name: "MPI ABI",
    unique_symbol: c"MPI_Abi_get_version",
    has_narrow_handles: false,
    world: 0x101,
    byte: 0x247,
    nulls: [0x100, 0x200, 0x110],
    thread_multiple: 4096,
    no_process: -3,
    root: -4,
    in_place: 1,
    no_status: 0,
    source_at: 0,
};

pub const INTERFACES: [Interface; 3] = [OPEN_MPI, MPICH, STANDARD];
