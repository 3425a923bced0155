//! Finds the size and the peer of what a call has moved.
//!
//! MPI is asked after the call, when its handles have proved valid. But if another thread could
//! free them meanwhile, MPI is asked before the call, about any handle that is not null.

mod requests;

use super::SingleWriter;
use super::arch::{Frame, Saved};
use super::handles::Members;
use super::library::{GroupOf, Handle};
use super::rank::Rank;
use super::recorder::{Message, Recorder};
use crate::shared_totals::{NO_PEER, UNKNOWN, UNKNOWN_NUMBER};
use crate::signature::{Role, Signature, shape};

/// For a message, the [`Saved`] words are its bytes, its peer or one of these two values, and the
/// group that the status will name a rank of, or zero.
const NO_MESSAGE: u64 = u64::MAX;
const NOT_ASKED: u64 = u64::MAX - 1;

pub struct Call<'a> {
    pub frame: &'a Frame,
    pub signature: Signature,
    pub rank: &'a Rank,
}

impl Call<'_> {
    /// Runs at the call's entry.
    #[inline]
    pub fn prepare(&self) -> Saved {
        match self.signature.shape() {
            shape::START => self.note_requests(),
            shape::MESSAGE..=shape::RECEIVE if self.rank.has_threads_in_calls() => {
                let Some(Message { bytes, peer }) = self.message() else {
                    return [0, NO_MESSAGE, 0];
                };
                let is_open = peer == UNKNOWN_NUMBER && self.status().is_some();
                let group = self.group_of(GroupOf::Communicator).filter(|_| is_open);
                [
                    bytes,
                    peer.into(),
                    group.and_then(|group| self.rank.library.group(group)).unwrap_or(0),
                ]
            }
            _ => [0, NOT_ASKED, 0],
        }
    }

    /// Runs at the call's return. Counts its messages, and returns the one for the trace.
    #[inline]
    pub fn count(&self, recorder: &Recorder, has_succeeded: bool) -> Option<Message> {
        match self.signature.shape() {
            shape::START => return self.count_started(recorder, has_succeeded),
            shape::MESSAGE..=shape::IDLE => {}
            _ => return None,
        }
        let [bytes, peer, group] = self.frame.saved;
        let message = match peer {
            _ if !has_succeeded => None,
            NO_MESSAGE => None,
            NOT_ASKED => self.message(),
            peer => Some(Message { bytes, peer: peer as u32 }),
        };
        let message = message.and_then(|message| self.with_status(message));
        (group != 0).then(|| self.rank.library.free(group));
        if !self.signature.has(Signature::PERSISTENT) {
            return message
                .inspect(|message| recorder.message(self.signature.operation(), *message));
        }
        has_succeeded.then(|| self.remember_request(recorder, message));
        None
    }

    /// The handle at `index` of the array that the `Out` argument points to.
    pub fn out(&self, index: u64) -> Handle {
        match self.argument(Role::Out) {
            0 => 0,
            // SAFETY: MPI reads the same handle.
            list => unsafe { self.rank.library.handle_in(list, index) },
        }
    }

    /// The call's message, as far as the arguments describe it.
    #[inline]
    fn message(&self) -> Option<Message> {
        let (interface, shape) = (&self.rank.library.interface, self.signature.shape());
        let peer = self.has(Role::Peer).then(|| self.argument(Role::Peer) as i32);
        if shape == shape::IDLE || peer == Some(interface.no_process) {
            return None;
        }
        let has_size = shape != shape::RECEIVE && peer != Some(interface.root);
        let bytes = if has_size { self.data_bytes() } else { None };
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
        // SAFETY: MPI has just filled in the status.
        let source = unsafe { *((status + library.interface.source_at) as *const i32) };
        if source == library.interface.no_process {
            return None;
        }
        if peer == UNKNOWN_NUMBER {
            let in_group =
                |group| library.translate(source.try_into().ok()?, group, self.rank.world()?);
            let found = match self.frame.saved {
                [_, NOT_ASKED, _] => self.world_rank(source),
                [.., group] => Some(group).filter(|group| *group != 0).and_then(in_group),
            };
            peer = found.unwrap_or(UNKNOWN_NUMBER);
        }
        Some(Message { bytes: library.received(status, byte.get()).unwrap_or(UNKNOWN), peer })
    }

    #[inline]
    fn world_rank(&self, peer: i32) -> Option<u32> {
        let is_window = self.signature.has(Signature::WINDOW);
        let group_of = if is_window { GroupOf::Window } else { GroupOf::Communicator };
        let (peer, world) = (peer.try_into().ok()?, self.rank.world()?);
        self.members(group_of)?.world_rank(&self.rank.library, peer, world)
    }

    #[inline]
    fn members(&self, group_of: fn(Handle) -> GroupOf) -> Option<Members> {
        Members::of(&self.rank.library, self.group_of(group_of)?)
    }

    #[inline]
    fn group_of(&self, kind: fn(Handle) -> GroupOf) -> Option<GroupOf> {
        self.rank.unless_null(self.argument(Role::Communicator)).map(kind)
    }

    #[inline]
    fn data_bytes(&self) -> Option<u64> {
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
            |index| self.number_in(Some(self.argument(count)).filter(|list| *list != 0)?, index);
        // On an intercommunicator, a reduction is scattered over the caller's own group.
        let members =
            || self.members(if has_second { GroupOf::Communicator } else { GroupOf::OwnGroup });
        let elements = match self.signature.shape() {
            shape::GATHERV if in_place => entry(members()?.rank?)?,
            shape::MESSAGE | shape::GATHERV => self.number(count)?,
            shape::ALLTOALL => self.number(count)?.checked_mul(members()?.size())?,
            shape::ALLTOALLV => sum((0..members()?.size()).map(entry))?,
            _ if datatype == 0 => return None,
            _ => {
                // SAFETY: MPI reads the same number of entries.
                let datatype = |index| unsafe { library.handle_in(datatype, index) };
                return sum((0..members()?.size()).map(|at| bytes(entry(at)?, datatype(at))));
            }
        };
        bytes(elements, datatype)
    }

    pub fn has(&self, role: Role) -> bool {
        self.signature.place(role) != 0
    }

    /// Zero if no argument has this role.
    fn argument(&self, role: Role) -> u64 {
        if self.has(role) { self.frame.argument(self.signature.place(role)) } else { 0 }
    }

    /// One if no argument has this role.
    pub fn number(&self, role: Role) -> Option<u64> {
        match self.argument(role) {
            _ if !self.has(role) => Some(1),
            count if self.signature.has(Signature::LARGE) => (count as i64).try_into().ok(),
            count => (count as i32).try_into().ok(),
        }
    }

    fn number_in(&self, list: u64, index: u64) -> Option<u64> {
        // SAFETY: MPI reads the same number of entries.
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
