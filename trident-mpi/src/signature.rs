//! Describes in one word how a function's arguments are interpreted.

/// What a function does, which decides how its message is measured.
pub mod shape {
    pub const PLAIN: u8 = 0;
    pub const INIT: u8 = 1;
    pub const FINALIZE: u8 = 2;
    pub const POLL: u8 = 3;
    /// One message of a count and a type.
    pub const MESSAGE: u8 = 4;
    /// Like `MESSAGE`, but with `MPI_IN_PLACE` the count is this rank's entry of a list.
    pub const GATHERV: u8 = 5;
    /// The count applies to each rank.
    pub const ALLTOALL: u8 = 6;
    /// There is a count for each rank.
    pub const ALLTOALLV: u8 = 7;
    /// There is a count and a type for each rank.
    pub const ALLTOALLW: u8 = 8;
    /// The message's size is in the status, if there is one.
    pub const RECEIVE: u8 = 9;
    /// The function moves no message, and neither does the start of a request that it creates.
    pub const IDLE: u8 = 10;
    pub const START: u8 = 11;
    /// The function frees a request, a communicator or a window.
    pub const FREE: u8 = 12;
}

/// The parts that arguments play.
#[derive(Clone, Copy)]
pub enum Role {
    /// The buffer that can be `MPI_IN_PLACE`, in which case the second count and type apply.
    Buffer,
    Count,
    Type,
    SecondCount,
    SecondType,
    Peer,
    /// A communicator or a window.
    Communicator,
    /// Points to a status, or to a handle.
    Out,
}

impl Role {
    /// The count and the type that give the size of a rank's own data.
    #[inline]
    pub const fn of_data(is_in_place: bool) -> (Self, Self) {
        if is_in_place { (Self::SecondCount, Self::SecondType) } else { (Self::Count, Self::Type) }
    }
}

/// In place of a persistent request's operation: starting the request moves no message.
pub const IDLE: u64 = u64::MAX;
/// In place of a persistent request's operation: its messages count under the call that starts it.
pub const STARTER: u64 = 0;

/// A function's operation, shape, flags and arguments. The upper [`Self::SPARE_BITS`] are unused.
#[repr(transparent)]
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(wrapper), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Signature(pub u64);

impl Signature {
    /// No function has more arguments.
    pub const MAX_ARGUMENTS: usize = 13;
    pub const SPARE_BITS: u32 = 14;

    /// The argument in the role `Communicator` is a window.
    pub const WINDOW: u64 = 1 << 37;
    /// The counts are `MPI_Count`s.
    pub const LARGE: u64 = 1 << 38;
    /// The function creates a request, whose message moves at each start.
    pub const PERSISTENT: u64 = 1 << 39;

    pub const fn new(operation: u16, shape: u8) -> Self {
        Self((operation as u64) << 40 | (shape as u64) << 32)
    }

    /// Places are counted from 1.
    #[must_use]
    pub const fn with(self, role: Role, place: u64) -> Self {
        Self(self.0 | place << (4 * role as u32))
    }

    /// Zero if no argument has that role.
    pub const fn place(self, role: Role) -> usize {
        (self.0 >> (4 * role as u32) & 15) as usize
    }

    pub const fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    pub const fn shape(self) -> u8 {
        (self.0 >> 32 & 31) as u8
    }

    /// The function's number among [all](crate::functions::all), counted from 1.
    pub const fn operation(self) -> u16 {
        (self.0 >> 40 & 1023) as u16
    }
}
