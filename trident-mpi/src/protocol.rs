//! What a rank asks of a collector. Each request has a connection of its own, and one reply.

/// The socket in the folder from which a collector has its command preload the wrapper.
pub const COMMAND_SOCKET: &str = "socket";
/// The abstract addresses at which root's collectors listen for any wrapper. Each collector takes
/// the first that is free.
pub const NODE_SOCKETS: [&str; 4] =
    ["trident-bpf-mpi-0", "trident-bpf-mpi-1", "trident-bpf-mpi-2", "trident-bpf-mpi-3"];
/// The version of this protocol and of the [shared totals](crate::shared_totals). A site's wrapper
/// may be from another release than its collector.
pub const VERSION: u32 = 1;

#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(not(wrapper), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Request {
    pub version: u32,
    /// One of [`request`].
    pub what: u32,
    /// The thread's id in its own pid namespace.
    pub tid: u32,
}

pub mod request {
    /// `MPI_Init` is about to be called. The request carries the memfd of the shared totals, and
    /// the reply carries the thread's counter.
    pub const JOIN: u32 = 0;
    /// Like `JOIN`, but another collector already counts the instructions.
    pub const JOIN_AGAIN: u32 = 1;
    /// `MPI_Init` has returned, so the threads that existed before it are counted from now on.
    pub const BEGIN: u32 = 2;
    /// This new thread is the application's, and should be counted.
    pub const NEW_THREAD: u32 = 3;
    /// This thread makes its first call, and wants its counter.
    pub const GET_COUNTER: u32 = 4;
    /// `MPI_Finalize` is about to be called, so the other threads are no longer counted.
    pub const END: u32 = 5;
}

/// The bits of a reply, which is one byte.
pub mod reply {
    pub const WATCHED: u8 = 1;
    pub const TRACED: u8 = 2;
    pub const EXACT: u8 = 4;
    /// The collector has a probe on the [mark](crate::STRETCH_MARK).
    pub const MARKED: u8 = 8;
    /// The process has other threads.
    pub const THREADED: u8 = 16;
}
