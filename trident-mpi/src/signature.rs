//! What is made of a call's arguments, in one word.

pub mod shape {
    pub const PLAIN: u8 = 0;
    pub const INIT: u8 = 1;
    pub const FINALIZE: u8 = 2;
    pub const POLL: u8 = 3;
    /// One message of a count and a type.
    pub const MESSAGE: u8 = 4;
    /// The same, but that in place its count is this rank's entry of a list.
    pub const GATHERV: u8 = 5;
    /// The count is for each rank; or there is a list of counts; or of types too.
    pub const ALLTOALL: u8 = 6;
    pub const ALLTOALLV: u8 = 7;
    pub const ALLTOALLW: u8 = 8;
    /// Its size is in the status, if there is one.
    pub const RECEIVE: u8 = 9;
    /// It moves no message, and neither does the start of a request that it makes.
    pub const IDLE: u8 = 10;
    pub const START: u8 = 11;
    /// It frees a request, a communicator or a window.
    pub const FREE: u8 = 12;
}

/// The parts that arguments play.
#[derive(Clone, Copy)]
pub enum Role {
    /// The one that can be `MPI_IN_PLACE`, whereupon the second count and type hold.
    Buffer,
    Count,
    Type,
    SecondCount,
    SecondType,
    Peer,
    /// Or a window.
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

/// All that is known of a function. Its upper [`Self::SPARE_BITS`] are for the user.
#[repr(transparent)]
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(wrapper), derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Signature(pub u64);

impl Signature {
    /// No function has more.
    pub const MAX_ARGUMENTS: usize = 13;
    pub const SPARE_BITS: u32 = 14;

    /// Its communicator is a window.
    pub const WINDOW: u64 = 1 << 37;
    /// Its counts are `MPI_Count`s.
    pub const LARGE: u64 = 1 << 38;
    /// It makes a request, whose message moves at each start.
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

    /// Its number among the [functions](crate::functions::all), counted from 1.
    pub const fn operation(self) -> u16 {
        (self.0 >> 40 & 1023) as u16
    }
}
