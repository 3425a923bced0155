//! Finds the size and the peer of what a call is about to move, and counts it.

use trident_ebpf::mpi::{Key, Message, NO_PEER, UNKNOWN, code, family, shape, total};
use trident_mpi::signature::{IDLE, Role, STARTER, Signature};

use super::arguments::natural;
use super::handles::Predefined;
use super::walk::pass;
use super::{Caller, global_method, known};
use crate::maps::add;

pub const NO_MESSAGE: Message = Message { bytes: UNKNOWN, peer: NO_PEER, operation: IDLE };
/// The largest stack frame of a binding for another language.
const BINDING_FRAME: u64 = 512;

impl Caller {
    /// Counts the call's message, and leaves it in the thread's state for the trace.
    #[inline(always)]
    pub fn interpret(&mut self) {
        match self.thread.signature.shape() {
            shape::MESSAGE..=shape::IDLE => _ = self.post(),
            shape::START => _ = self.start_all(),
            shape if self.has(Role::Out) => {
                self.thread.handle = self.handle_out().unwrap_or(UNKNOWN);
                if shape == shape::FREE {
                    self.forget(self.thread.handle);
                }
            }
            _ => {}
        }
    }

    /// Fills in the message. `None` if the call moves none, or is bound to fail.
    #[inline(always)]
    fn describe(&mut self) -> Option<()> {
        let shape = self.thread.signature.shape();
        if self.has(Role::Peer) {
            let peer = self.argument(Role::Peer);
            self.thread.message.peer = UNKNOWN;
            if let Some(peer) = natural(peer) {
                self.thread.message.peer =
                    Some(self.address(peer)).filter(|rank| *rank != NO_PEER)?;
            } else if self.has(Role::Buffer) && peer as i32 == self.rank.root {
                return Some(());
            } else if shape != shape::RECEIVE || peer as i32 == self.rank.no_process {
                return None;
            }
        }
        // A negative count is an error, unless the call may be in place and ignore it.
        if shape == shape::MESSAGE && !self.has(Role::SecondCount) {
            self.count(Role::Count)?;
        }
        if shape != shape::RECEIVE {
            self.thread.message.bytes = self.data_bytes();
        }
        Some(())
    }

    /// The size of the call's communicator, and this process's rank in it.
    #[inline(always)]
    fn size_and_rank(&self) -> Option<[Option<u64>; 2]> {
        let handle = self.handle_argument(Role::Communicator);
        if self.is_open_mpi() {
            return self.group_of(handle).map(Self::size_and_rank_in);
        }
        Some(match self.predefined(handle)? {
            Predefined::World => [known(self.rank.world_size), Some(self.rank.world_rank)],
            Predefined::OnlySelf => [Some(1), Some(0)],
        })
    }
}

global_method! {
    mpi_post fn post(caller) {
        let signature = caller.thread.signature;
        let moves = signature.shape() != shape::IDLE && caller.describe().is_some();
        if !moves {
            caller.thread.message = NO_MESSAGE;
        }
        if !signature.has(Signature::PERSISTENT) {
            return moves.then(|| caller.count_message(signature.operation().into()));
        }
        if moves {
            // Only a collective has a buffer that can be in place.
            let is_collective = caller.has(Role::Buffer);
            caller.thread.message.operation =
                if is_collective { signature.operation().into() } else { STARTER };
        }
        // A binding passes a local variable, which holds another request by the time of the next
        // call. MPICH's bindings need no such variable, as its handles are the same in Fortran.
        let (out, entry) = (caller.argument(Role::Out), caller.thread.entry);
        let is_near = out.wrapping_sub(entry.stack) < BINDING_FRAME;
        if !is_near || caller.rank.family == family::MPICH || caller.code_at(entry.returns_to) != code::SUPPORT {
            caller.thread.request_at = out;
        }
        None
    }
}

global_method! {
    mpi_data_bytes fn data_bytes(caller) {
        let in_place =
            caller.has(Role::SecondCount) && caller.argument(Role::Buffer) == caller.rank.in_place;
        let (count, datatype) = Role::of_data(in_place);
        if !caller.has(datatype) {
            return None;
        }
        let lists = [caller.argument(count), caller.argument(datatype)];
        let elements = match caller.thread.signature.shape() {
            shape::GATHERV if in_place => {
                let rank = caller.size_and_rank()?[1]?;
                caller.count_in(lists[0], rank)?
            }
            shape::MESSAGE | shape::GATHERV => caller.count(count)?,
            other => {
                let ranks = caller.size_and_rank()?[0]?;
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

global_method! {
    mpi_bytes fn bytes(caller, count, datatype) {
        let size = match count {
            0 => 0,
            _ if caller.is_open_mpi() => caller.open_mpi_size(datatype)?,
            _ => caller.predefined_size(datatype)?,
        };
        Some(count * size)
    }
}

global_method! {
    /// Translates a rank of the call's communicator or window to a rank in the world. Gives
    /// `NO_PEER` if there is no such rank.
    mpi_address fn address(caller, peer) {
        let handle = caller.handle_argument(Role::Communicator);
        let is_window = caller.thread.signature.has(Signature::WINDOW);
        if caller.is_open_mpi() {
            let group = if is_window { known(caller.group_of_window(handle))? } else { caller.group_of(handle)? };
            let size = Caller::size_and_rank_in(group)[0]?;
            return if peer < size { caller.world_rank(group, peer) } else { Some(NO_PEER) };
        }
        Some(match caller.predefined(handle).filter(|_| !is_window)? {
            Predefined::World if peer < caller.rank.world_size => peer,
            Predefined::OnlySelf if peer == 0 => caller.rank.world_rank,
            _ => NO_PEER,
        })
    }
}

global_method! {
    /// Runs at the call after one that created a persistent request, whose handle is now written.
    mpi_remember fn remember_request(caller) {
        let address = core::mem::take(&mut caller.thread.request_at);
        caller.remember(caller.handle_in(address, 0)?);
        None
    }
}

global_method! {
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

global_method! {
    /// Returns one if starting the request is known to move a message.
    mpi_start fn start(caller, request) {
        caller.thread.message = match caller.request(request) {
            Some(known) => *known,
            None => match caller.is_open_mpi_send(request) {
                Some(true) => Message { bytes: UNKNOWN, peer: UNKNOWN, operation: STARTER },
                Some(false) => NO_MESSAGE,
                None => {
                    add(&mut caller.rank.unknown_starts, 1);
                    NO_MESSAGE
                }
            },
        };
        let operation = match caller.thread.message.operation {
            IDLE => return None,
            STARTER => caller.thread.signature.operation().into(),
            operation => operation,
        };
        caller.count_message(operation);
        Some(1)
    }
}

global_method! {
    mpi_count fn count_message(caller, operation) {
        let Message { bytes, peer, .. } = caller.thread.message;
        let bits = known(bytes).map_or(u32::MAX, |bytes| u64::BITS - bytes.leading_zeros());
        let amounts = [1, known(bytes).unwrap_or(0)];
        let key = Key { operation: operation as u16, ..caller.key(total::SIZE, bits) };
        caller.add_totals(&key, amounts);
        if peer != NO_PEER {
            caller.add_totals(&Key { what: total::PEER, number: peer as u32, ..key }, amounts);
        }
        None
    }
}
