//! The map `MPI_RANKS`, which holds each probed rank's state in memory shared with the kernel.

use std::{
    io,
    os::fd::AsFd,
    sync::atomic::{AtomicU64, Ordering},
};

use aya::maps::MapData;
use bytemuck::{Pod, Zeroable};
use sys::Shared;
use trident_ebpf::mpi::Rank;

const WORDS: usize = size_of::<Rank>() / 8;

pub struct RankMap(Shared<AtomicU64>);

impl RankMap {
    pub fn map(ranks: &MapData, count: u32) -> io::Result<Self> {
        Shared::map(ranks.fd().as_fd(), count as usize * WORDS).map(Self)
    }

    fn words(&self, rank: u16) -> &[AtomicU64] {
        &self.0[usize::from(rank) * WORDS..][..WORDS]
    }

    pub fn read(&self, rank: u16) -> Rank {
        let mut copy = [Rank::zeroed()];
        for (word, shared) in bytemuck::cast_slice_mut(&mut copy).iter_mut().zip(self.words(rank)) {
            *word = shared.load(Ordering::Acquire);
        }
        copy[0]
    }

    /// Writes the field at this offset.
    pub fn write<T: Pod>(&self, rank: u16, offset: usize, value: T) {
        let words = self.words(rank)[offset / 8..].iter();
        for (shared, word) in words.zip(bytemuck::cast_slice(&[value])) {
            shared.store(*word, Ordering::Release);
        }
    }
}
