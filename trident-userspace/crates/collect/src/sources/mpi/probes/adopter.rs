//! The processes whose calls the wrapper counts.
//!
//! They have no probes on their MPI. If there are hardware counters, one on the wrapper's mark reads
//! those around the stretches between calls that the wrapper chooses.

use std::{io, sync::Arc};

use anyhow::{Context, Result};
use trident_core::model::Reading;
use trident_ebpf::mpi::{Rank, Watched, family, shape};
use trident_mpi::signature::Signature;

use super::{Common, examine, library, links, ranks::Set};
use crate::sources::{
    mpi::events::open_process,
    process::{Content, Mapping, identity},
};

#[derive(Clone)]
pub struct Adopter(pub(super) Arc<Common>);

impl Adopter {
    /// Drops all that probes have found of the process. It can block.
    pub fn adopt(&self, who: Watched) {
        self.0.ranks().adopt(who.pid);
        if !self.0.rows.is_empty()
            && let Err(error) = self.mark(who)
        {
            log::info!("no counters are read between the calls of process {}: {error:#}", who.pid);
        }
    }

    fn mark(&self, who: Watched) -> Result<()> {
        let mappings = Mapping::all_of(who.pid);
        let wrapper = mappings.iter().find_map(|own| match &own.content {
            Content::File(file) if examine::is_wrapper(file) => Some((file, own.addresses.start)),
            _ => None,
        });
        let (mapped, address) = wrapper.context("it has not mapped the wrapper")?;
        let found = identity::find([who.pid; 3], who.user).context("it has gone")?;
        let file = mapped.open(&found.root, [who.pid; 2], address)?;
        let mark = (self.0.findings.in_turn(who.user[0], || library::mark(&file)))?;
        let first = Rank { family: family::WRAPPED, ..self.0.template };
        let pidfd = open_process(who.pid)?;
        let number = self.0.ranks().admit_adopted(who, pidfd, &first);
        let number = number.ok_or(io::Error::from(io::ErrorKind::QuotaExceeded))?;
        let probe = [(mark, Signature::new(0, shape::MARK))];
        let link = links::attach(&self.0.at_call, (&file, who.pid), number, probe)?;
        let unwanted = self.0.ranks().keep((who.pid, number), Set::Steady, link);
        drop(unwanted);
        Ok(())
    }

    /// This thread of an adopted process is the application's.
    pub fn enlist(&self, pid: u32, tid: u32) {
        let mut ranks = self.0.ranks();
        if ranks.adopted(pid).is_some() {
            ranks.enlist(pid, tid);
        }
    }

    /// What the job's counters have counted between its calls since this was last asked, and up to
    /// the last [`Probing::close`](super::Probing::close).
    pub fn take_readings(&self, pid: u32) -> Vec<Reading> {
        let counted = self.0.ranks().adopted(pid).map(|own| std::mem::take(&mut own.counted));
        counted.map(|own| own.finish(&self.0.rows).readings).unwrap_or_default()
    }

    pub fn release(&self, pid: u32) {
        self.0.ranks().release_adopted(pid);
    }
}
