//! What a rank asks of a collector. Each request has a connection of its own, and one reply.

/// In the folder from which a collector has its command preload the wrapper.
pub const COMMAND_SOCKET: &str = "socket";
/// The abstract addresses at which root's collectors hear from any wrapper. Each takes the first
/// that is free.
pub const NODE_SOCKETS: [&str; 4] =
    ["trident-bpf-mpi-0", "trident-bpf-mpi-1", "trident-bpf-mpi-2", "trident-bpf-mpi-3"];
/// Of all that the two share. A site's wrapper may be of another release than its collector.
pub const VERSION: u32 = 1;

#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(not(wrapper), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Request {
    pub version: u32,
    /// One of [`ask`].
    pub what: u32,
    /// As the thread's own pid namespace has it.
    pub tid: u32,
}

pub mod ask {
    /// `MPI_Init` is about to be called. The board comes with it, and the thread's counter goes back.
    pub const JOIN: u32 = 0;
    /// The same, but that another collector counts the instructions.
    pub const JOIN_AGAIN: u32 = 1;
    /// It has returned, so the threads that were there before it count.
    pub const BEGIN: u32 = 2;
    /// This new thread is the application's.
    pub const COUNT: u32 = 3;
    /// This thread makes its first call, and wants its counter.
    pub const LEND: u32 = 4;
    /// `MPI_Finalize` is about to be called, so no thread counts any more.
    pub const END: u32 = 5;
}

/// The bits of a reply, which is one byte.
pub mod reply {
    pub const WATCHED: u8 = 1;
    pub const TRACED: u8 = 2;
    pub const EXACT: u8 = 4;
    /// It has a probe on the [mark](crate::STRETCH_MARK).
    pub const MARKED: u8 = 8;
    /// The process has other threads.
    pub const THREADED: u8 = 16;
}
