//! Finds the size and the peer of what a call has moved.
//!
//! MPI is asked after the call, when its handles have proved valid. But where another thread may free
//! them meanwhile, it is asked before, about any handle that is not null.

mod requests;

use super::{
    Owned,
    arch::{Frame, Kept},
    handles::Members,
    library::{Among, Handle},
    rank::Rank,
    tally::{Message, Tally},
};
use crate::{
    board::{NO_PEER, UNKNOWN, UNKNOWN_NUMBER},
    signature::{Role, Signature, shape},
};

/// What a call's frame holds until it returns. For a message, those are its bytes; its peer, or one
/// of the two below; and the group that the status will name a rank of, or zero.
const NO_MESSAGE: u64 = u64::MAX;
const NOT_ASKED: u64 = u64::MAX - 1;

pub struct Call<'a> {
    pub frame: &'a Frame,
    pub signature: Signature,
    pub rank: &'a Rank,
}

impl Call<'_> {
    /// At its entry.
    #[inline]
    pub fn prepare(&self) -> Kept {
        match self.signature.shape() {
            shape::START => self.note_requests(),
            shape::MESSAGE..=shape::RECEIVE if self.rank.has_threads_in_calls() => {
                let Some(Message { bytes, peer }) = self.message() else {
                    return [0, NO_MESSAGE, 0];
                };
                let is_open = peer == UNKNOWN_NUMBER && self.status().is_some();
                let group = self.among(Among::Communicator).filter(|_| is_open);
                [
                    bytes,
                    peer.into(),
                    group.and_then(|own| self.rank.library.group(own)).unwrap_or(0),
                ]
            }
            _ => [0, NOT_ASKED, 0],
        }
    }

    /// At its return. Counts its messages, and returns the one that goes with it in the trace.
    #[inline]
    pub fn count(&self, tally: &Tally, has_succeeded: bool) -> Option<Message> {
        match self.signature.shape() {
            shape::START => return self.count_started(tally, has_succeeded),
            shape::MESSAGE..=shape::IDLE => {}
            _ => return None,
        }
        let [bytes, peer, group] = self.frame.kept;
        let message = match peer {
            _ if !has_succeeded => None,
            NO_MESSAGE => None,
            NOT_ASKED => self.message(),
            peer => Some(Message { bytes, peer: peer as u32 }),
        };
        let message = message.and_then(|own| self.with_status(own));
        (group != 0).then(|| self.rank.library.free(group));
        if !self.signature.has(Signature::PERSISTENT) {
            return message.inspect(|own| tally.message(self.signature.operation(), *own));
        }
        has_succeeded.then(|| self.remember_request(tally, message));
        None
    }

    /// The handle that an argument points to, or one of the list that it is.
    pub fn out(&self, index: u64) -> Handle {
        match self.argument(Role::Out) {
            0 => 0,
            // SAFETY: the library reads the same.
            list => unsafe { self.rank.library.handle_in(list, index) },
        }
    }

    /// As far as the arguments tell.
    #[inline]
    fn message(&self) -> Option<Message> {
        let (interface, shape) = (&self.rank.library.interface, self.signature.shape());
        let peer = self.has(Role::Peer).then(|| self.argument(Role::Peer) as i32);
        if shape == shape::IDLE || peer == Some(interface.no_process) {
            return None;
        }
        let has_size = shape != shape::RECEIVE && peer != Some(interface.root);
        let bytes = if has_size { self.handed_in() } else { None };
        let peer = peer.map_or(NO_PEER, |peer| self.world_rank(peer).unwrap_or(UNKNOWN_NUMBER));
        Some(Message { bytes: bytes.unwrap_or(UNKNOWN), peer })
    }

    fn status(&self) -> Option<u64> {
        let (status, none) = (self.argument(Role::Out), self.rank.library.interface.no_status);
        (self.signature.shape() == shape::RECEIVE && status != 0 && status != none)
            .then_some(status)
    }

    #[inline]
    fn with_status(&self, Message { bytes, mut peer }: Message) -> Option<Message> {
        let Some(status) = self.status() else { return Some(Message { bytes, peer }) };
        let Rank { library, byte, .. } = self.rank;
        // SAFETY: the library has just filled it in.
        let source = unsafe { *((status + library.interface.source_at) as *const i32) };
        if source == library.interface.no_process {
            return None;
        }
        if peer == UNKNOWN_NUMBER {
            let in_group =
                |group| library.translate(source.try_into().ok()?, group, self.rank.world()?);
            let found = match self.frame.kept {
                [_, NOT_ASKED, _] => self.world_rank(source),
                [.., group] => Some(group).filter(|own| *own != 0).and_then(in_group),
            };
            peer = found.unwrap_or(UNKNOWN_NUMBER);
        }
        Some(Message { bytes: library.received(status, byte.get()).unwrap_or(UNKNOWN), peer })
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
        Members::of(&self.rank.library, self.among(among)?)
    }

    #[inline]
    fn among(&self, kind: fn(Handle) -> Among) -> Option<Among> {
        self.rank.unless_null(self.argument(Role::Communicator)).map(kind)
    }

    #[inline]
    fn handed_in(&self) -> Option<u64> {
        let library = &self.rank.library;
        let has_second = self.has(Role::SecondCount);
        let in_place = has_second && self.argument(Role::Buffer) == library.interface.in_place;
        let (count, datatype) = Role::of_data(in_place);
        let datatype = self.has(datatype).then(|| self.argument(datatype))?;
        let bytes = |count: u64, datatype| match count {
            0 => Some(0),
            _ => count.checked_mul(library.type_size(self.rank.unless_null(datatype)?)?),
        };
        let entry =
            |index| self.number_in(Some(self.argument(count)).filter(|own| *own != 0)?, index);
        // Between two groups, a reduction is scattered over its own.
        let members =
            || self.members(if has_second { Among::Communicator } else { Among::OwnGroup });
        let elements = match self.signature.shape() {
            shape::GATHERV if in_place => entry(members()?.rank?)?,
            shape::MESSAGE | shape::GATHERV => self.number(count)?,
            shape::ALLTOALL => self.number(count)?.checked_mul(members()?.size())?,
            shape::ALLTOALLV => sum((0..members()?.size()).map(entry))?,
            _ if datatype == 0 => return None,
            _ => {
                // SAFETY: the library reads as many.
                let datatype = |index| unsafe { library.handle_in(datatype, index) };
                return sum((0..members()?.size()).map(|at| bytes(entry(at)?, datatype(at))));
            }
        };
        bytes(elements, datatype)
    }

    pub fn has(&self, role: Role) -> bool {
        self.signature.place(role) != 0
    }

    /// Zero if it has none.
    fn argument(&self, role: Role) -> u64 {
        if self.has(role) { self.frame.argument(self.signature.place(role)) } else { 0 }
    }

    /// One if it has none.
    pub fn number(&self, role: Role) -> Option<u64> {
        match self.argument(role) {
            _ if !self.has(role) => Some(1),
            count if self.signature.has(Signature::LARGE) => (count as i64).try_into().ok(),
            count => (count as i32).try_into().ok(),
        }
    }

    fn number_in(&self, list: u64, index: u64) -> Option<u64> {
        // SAFETY: the library reads as many.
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
