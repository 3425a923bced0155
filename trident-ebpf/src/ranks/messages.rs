//! Finds the size and the peer of what a call has moved, and counts it.

use trident_ebpf::mpi::{Handle, Key, Probe, Role, UNKNOWN, among, shape, total};

use super::{
    Caller,
    arguments::{natural, read},
    checked_once, known,
    mpich::COMM_SELF,
    walk::pass,
};

/// The constants of a binary interface.
struct Interface {
    no_process: i32,
    /// The root of a collective between two groups, which passes no data of its own.
    root: i32,
    in_place: u64,
    /// In `MPI_Status`.
    source_at: u64,
}

const OPEN_MPI: Interface = Interface { no_process: -2, root: -4, in_place: 1, source_at: 0 };
const MPICH: Interface = Interface { no_process: -1, root: -3, in_place: u64::MAX, source_at: 8 };
const OPEN_MPI_BYTES_AT: u64 = 16;

pub const NO_MESSAGE: Handle =
    Handle { among: among::NO_PEER, rank: 0, size: UNKNOWN, name: 0, children: 0, grid: 0 };
/// As a request's operation: its start moves nothing, or counts as that of the starting call.
const IDLE: u64 = UNKNOWN;
const STARTER: u64 = 0;

impl Caller {
    #[inline(always)]
    fn interface(&self) -> Interface {
        if self.is_open_mpi() { OPEN_MPI } else { MPICH }
    }

    /// At the return of a call that has succeeded. Leaves its message for the trace.
    #[inline(always)]
    pub fn interpret(&mut self) {
        match self.thread.probe.shape() {
            shape::MESSAGE..=shape::IDLE => _ = self.post(),
            shape::START => _ = self.start_all(),
            shape::WINDOW => _ = self.make_window(),
            shape::TYPE_BLOCKS.. if !self.is_open_mpi() => {
                self.follow();
                self.thread.message = NO_MESSAGE;
            }
            _ => {}
        }
    }

    /// The size of the call's communicator, and our rank in it.
    #[inline(always)]
    fn seat(&mut self) -> Option<[Option<u64>; 2]> {
        match self.handle_argument(Role::Communicator) {
            handle if self.is_open_mpi() => self.group_of(handle).map(Self::seat_in),
            COMM_SELF => Some([Some(1), Some(0)]),
            _ => self.communicator().map(|own| [known(own.size), known(own.rank)]),
        }
    }
}

checked_once! {
    mpi_post fn post(caller) {
        let (probe, interface) = (caller.thread.probe, caller.interface());
        let (mut peer, status) = (caller.argument(Role::Peer), caller.argument(Role::Out));
        let mut size = UNKNOWN;
        if probe.shape() == shape::RECEIVE {
            // `MPI_STATUS_IGNORE` cannot be read.
            if let Some(source) = read::<u32>(status + interface.source_at) {
                (peer, size) = (source.into(), caller.received(status));
            }
        } else if probe.shape() != shape::IDLE && peer as i32 != interface.root {
            size = caller.handed_in();
        }
        let is_idle = probe.shape() == shape::IDLE || peer as i32 == interface.no_process;
        if !is_idle {
            caller.thread.message.size = size;
            if caller.has(Role::Peer) {
                caller.thread.message.among = among::UNKNOWN;
                caller.address(peer);
            }
        }
        if probe.has(Probe::PERSISTENT) {
            let mut request = core::mem::replace(&mut caller.thread.message, NO_MESSAGE);
            // Only a collective has a buffer that can be in place.
            let is_collective = caller.has(Role::Buffer);
            request.name =
                if is_idle { IDLE } else if is_collective { probe.operation().into() } else { STARTER };
            caller.remember(caller.handle_out()?, &request);
        } else if !is_idle {
            caller.count_message(probe.operation().into());
        }
        None
    }
}

checked_once! {
    mpi_received fn received(caller, status) {
        if caller.is_open_mpi() {
            return read(status + OPEN_MPI_BYTES_AT);
        }
        // One bit of the upper word says whether it was cancelled.
        let [lower, upper]: [u32; 2] = read(status)?;
        Some(u64::from(upper >> 1) << 32 | u64::from(lower))
    }
}

checked_once! {
    mpi_handed_in fn handed_in(caller) {
        let in_place = caller.has(Role::SecondCount)
            && caller.argument(Role::Buffer) == caller.interface().in_place;
        let (count, datatype) =
            if in_place { (Role::SecondCount, Role::SecondType) } else { (Role::Count, Role::Type) };
        if !caller.has(datatype) {
            return None;
        }
        let lists = [caller.argument(count), caller.argument(datatype)];
        let elements = match caller.thread.probe.shape() {
            shape::GATHERV if in_place => {
                let rank = caller.seat()?[1]?;
                caller.count_in(lists[0], rank)?
            }
            shape::MESSAGE | shape::GATHERV => caller.count(count)?,
            other => {
                let ranks = caller.seat()?[0]?;
                match other {
                    shape::ALLTOALL => caller.count(count)? * ranks,
                    shape::ALLTOALLV => caller.walk(pass::SUM, ranks, lists)?,
                    _ => return caller.walk(pass::BYTES, ranks, lists),
                }
            }
        };
        Some(caller.bytes(elements, caller.handle_argument(datatype)))
    }
}

checked_once! {
    mpi_bytes fn bytes(caller, count, datatype) {
        let size = match count {
            0 => 0,
            _ if caller.is_open_mpi() => caller.open_mpi_size(datatype)?,
            _ => known(caller.mpich_size(datatype)?)?,
        };
        Some(count * size)
    }
}

checked_once! {
    /// Puts a rank of the call's communicator or window into its message.
    mpi_address fn address(caller, peer) {
        let (peer, handle) = (natural(peer)?, caller.handle_argument(Role::Communicator));
        let (among, rank) = if caller.is_open_mpi() {
            // Only a one-sided call has a second type and no buffer: its target's.
            let is_window = caller.has(Role::SecondType) && !caller.has(Role::Buffer);
            let group = if is_window { caller.handle(handle)?.among } else { caller.group_of(handle)? };
            (among::WORLD, caller.world_rank(group, peer)?)
        } else if handle == COMM_SELF {
            (among::WORLD, known(caller.rank.world.rank)?)
        } else {
            (caller.communicator()?.among, peer)
        };
        (caller.thread.message.among, caller.thread.message.rank) = (among, rank);
        None
    }
}

checked_once! {
    mpi_make_window fn make_window(caller) {
        let made = caller.handle_out()?;
        caller.forget(made);
        let window = if caller.is_open_mpi() {
            // The window keeps the group alive.
            Handle { among: caller.group_of(caller.argument(Role::Communicator))?, ..NO_MESSAGE }
        } else {
            *caller.communicator()?
        };
        caller.remember(made, &window);
        None
    }
}

checked_once! {
    mpi_start_all fn start_all(caller) {
        if !caller.has(Role::Count) {
            return Some(caller.start(caller.handle_out()?));
        }
        let requests = [caller.argument(Role::Out), 0];
        let _ = caller.walk(pass::START, caller.count(Role::Count)?, requests);
        caller.thread.message = NO_MESSAGE;
        None
    }
}

checked_once! {
    /// Returns one if that moves a message. A request whose making was missed may.
    mpi_start fn start(caller, request) {
        let unknown = Handle { among: among::UNKNOWN, ..NO_MESSAGE };
        caller.thread.message = caller.handle(request).map_or(unknown, |own| *own);
        let operation = match caller.thread.message.name {
            IDLE => return None,
            STARTER => caller.thread.probe.operation().into(),
            own => own,
        };
        caller.count_message(operation);
        Some(1)
    }
}

checked_once! {
    mpi_count fn count_message(caller, operation) {
        let Handle { among, rank, size, .. } = caller.thread.message;
        let bits = known(size).map_or(u32::MAX, |size| u64::BITS - size.leading_zeros());
        let amounts = [1, known(size).unwrap_or(0)];
        let key = Key { operation: operation as u16, ..caller.key(total::SIZE, 0, bits) };
        caller.tally(&key, amounts);
        if among != among::NO_PEER {
            let number = if among == among::UNKNOWN { 0 } else { rank as u32 };
            caller.tally(&Key { what: total::PEER, among, number, ..key }, amounts);
        }
        None
    }
}
