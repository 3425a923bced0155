//! Finds the size and the peer of what a call has moved, once it has succeeded.

use super::{
    Owned,
    arch::Frame,
    handles::{self, Class, Members},
    library::{Among, Handle},
    rank::Rank,
    tally::{Message, Tally},
};
use crate::{
    board::{NO_PEER, UNKNOWN, UNKNOWN_NUMBER},
    signature::{Role, Signature, shape},
};

/// As a request's operation: its start moves nothing, or counts as that of the starting call.
const IDLE: u64 = u64::MAX;
const STARTER: u64 = 0;

pub struct Call<'a> {
    pub frame: &'a Frame,
    pub signature: Signature,
    pub rank: &'a Rank,
}

impl Call<'_> {
    /// Counts its messages, and returns the one that goes with it in the trace.
    #[inline]
    pub fn count(&self, tally: &Tally) -> Message {
        match self.signature.shape() {
            shape::MESSAGE..=shape::IDLE if self.signature.has(Signature::PERSISTENT) => {
                self.keep(tally);
            }
            shape::MESSAGE..=shape::RECEIVE => {
                if let Some(message) = self.message() {
                    tally.message(self.signature.operation(), message);
                    return message;
                }
            }
            shape::START if self.has(Role::Count) => {
                let count = self.number(Role::Count).unwrap_or(0);
                for message in (0..count).filter_map(|index| self.start(tally, index)) {
                    tally.trace_started(self.signature.operation(), message);
                }
            }
            shape::START => return self.start(tally, 0).unwrap_or(Message::NONE),
            _ => {}
        }
        Message::NONE
    }

    /// The handle that an argument points to, or one of the list that it is.
    pub fn out(&self, index: u64) -> Handle {
        match self.argument(Role::Out) {
            0 => 0,
            // SAFETY: the library reads the same.
            list => unsafe { self.rank.library.handle_in(list, index) },
        }
    }

    fn keep(&self, tally: &Tally) {
        let (request, message) = (self.out(0), self.message());
        // Only a collective has a buffer that can be in place.
        let own = if self.has(Role::Buffer) { self.signature.operation().into() } else { STARTER };
        let words = message.map_or([IDLE, 0, 0], |it| [own, it.bytes, it.peer.into()]);
        handles::forget(request);
        if handles::remember(Class::Request, request, words).is_none() {
            tally.lose();
        }
    }

    /// A request whose making was not counted may move anything.
    fn start(&self, tally: &Tally, index: u64) -> Option<Message> {
        let unknown = [STARTER, UNKNOWN, UNKNOWN_NUMBER.into()];
        let [operation, bytes, peer] =
            handles::find(Class::Request, self.out(index)).unwrap_or(unknown);
        let operation = match operation {
            IDLE => return None,
            STARTER => self.signature.operation(),
            own => own as u16,
        };
        let message = Message { bytes, peer: peer as u32 };
        tally.message(operation, message);
        Some(message)
    }

    #[inline]
    fn message(&self) -> Option<Message> {
        let Rank { library, byte, .. } = self.rank;
        let interface = &library.interface;
        let mut peer = self.has(Role::Peer).then(|| self.argument(Role::Peer) as i32);
        let (shape, status) = (self.signature.shape(), self.argument(Role::Out));
        let has_status = shape == shape::RECEIVE && status != 0 && status != interface.no_status;
        if has_status {
            // SAFETY: the library has just filled it in.
            peer = Some(unsafe { *((status + interface.source_at) as *const i32) });
        }
        if shape == shape::IDLE || peer == Some(interface.no_process) {
            return None;
        }
        let bytes = match shape {
            shape::RECEIVE => has_status.then(|| library.received(status, byte.get())).flatten(),
            _ if peer == Some(interface.root) => None,
            _ => self.handed_in(),
        };
        let peer = peer.filter(|_| self.has(Role::Peer));
        let peer = peer.map_or(NO_PEER, |peer| self.world_rank(peer).unwrap_or(UNKNOWN_NUMBER));
        Some(Message { bytes: bytes.unwrap_or(UNKNOWN), peer })
    }

    #[inline]
    fn world_rank(&self, peer: i32) -> Option<u32> {
        let is_window = self.signature.has(Signature::WINDOW);
        let among = if is_window { Among::Window } else { Among::Communicator };
        let (peer, world) = (peer.try_into().ok()?, self.rank.world()?);
        self.members(among)?.world_rank(&self.rank.library, peer, world)
    }

    #[inline]
    fn members(&self, among: fn(Handle) -> Among) -> Option<Members> {
        let library = &self.rank.library;
        Members::of(library, among(library.handle(self.argument(Role::Communicator))))
    }

    #[inline]
    fn handed_in(&self) -> Option<u64> {
        let library = &self.rank.library;
        let has_second = self.has(Role::SecondCount);
        let in_place = has_second && self.argument(Role::Buffer) == library.interface.in_place;
        let (count, datatype) = if in_place {
            (Role::SecondCount, Role::SecondType)
        } else {
            (Role::Count, Role::Type)
        };
        let datatype = self.has(datatype).then(|| self.argument(datatype))?;
        let bytes = |count: u64, datatype| match count {
            0 => Some(0),
            _ => count.checked_mul(library.type_size(library.handle(datatype))?),
        };
        let entry = |index| self.number_in(self.argument(count), index);
        // Between two groups, a reduction is scattered over its own.
        let members =
            || self.members(if has_second { Among::Communicator } else { Among::OwnGroup });
        let elements = match self.signature.shape() {
            shape::GATHERV if in_place => entry(members()?.rank?)?,
            shape::MESSAGE | shape::GATHERV => self.number(count)?,
            shape::ALLTOALL => self.number(count)?.checked_mul(members()?.size())?,
            shape::ALLTOALLV => sum((0..members()?.size()).map(entry))?,
            _ => {
                // SAFETY: the library has read as many.
                let datatype = |index| unsafe { library.handle_in(datatype, index) };
                return sum((0..members()?.size()).map(|at| bytes(entry(at)?, datatype(at))));
            }
        };
        bytes(elements, datatype)
    }

    fn has(&self, role: Role) -> bool {
        self.signature.place(role) != 0
    }

    /// Zero if it has none.
    fn argument(&self, role: Role) -> u64 {
        if self.has(role) { self.frame.argument(self.signature.place(role)) } else { 0 }
    }

    /// One if it has none.
    fn number(&self, role: Role) -> Option<u64> {
        match self.argument(role) {
            _ if !self.has(role) => Some(1),
            count if self.signature.has(Signature::LARGE) => (count as i64).try_into().ok(),
            count => (count as i32).try_into().ok(),
        }
    }

    fn number_in(&self, list: u64, index: u64) -> Option<u64> {
        // SAFETY: the library has read as many.
        unsafe {
            if self.signature.has(Signature::LARGE) {
                (*(list as *const i64).add(index as usize)).try_into().ok()
            } else {
                (*(list as *const i32).add(index as usize)).try_into().ok()
            }
        }
    }
}

fn sum(mut amounts: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    amounts.try_fold(0, |sum: u64, more| sum.checked_add(more?))
}
