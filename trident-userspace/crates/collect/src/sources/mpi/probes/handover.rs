//! Hands a process over from the probes to the wrapper, which then counts its calls.
//!
//! Such an *adopted* process has no probes on its MPI. If there are hardware counters, a probe on
//! the wrapper's mark reads them around the stretches between calls that the wrapper chooses.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use trident_core::model::Reading;
use trident_ebpf::mpi::{Rank, Watched, family, shape};
use trident_mpi::signature::Signature;

use super::ranks::LinkKind;
use super::{Common, examine, library, links};
use crate::sources::process::{Content, Mapping, identity, open_process};

#[derive(Clone)]
pub struct Handover(pub(super) Arc<Common>);

impl Handover {
    /// Discards all that the probes have found about the process. This can block.
    pub fn adopt(&self, process: Watched) {
        self.0.ranks().adopt(process.pid);
        if !self.0.rows.is_empty()
            && let Err(error) = self.mark(process)
        {
            let pid = process.pid;
            log::info!("no counters are read between the calls of process {pid}: {error:#}");
        }
    }

    fn mark(&self, process: Watched) -> Result<()> {
        let mappings = Mapping::all_of(process.pid);
        let wrapper = mappings.iter().find_map(|mapping| match &mapping.content {
            Content::File(file) if examine::is_wrapper(file) => {
                Some((file, mapping.addresses.start))
            }
            _ => None,
        });
        let (mapped, address) = wrapper.context("it has not mapped the wrapper")?;
        let found = identity::find([process.pid; 3], process.user, None).context("it has gone")?;
        let file = mapped.open(&found.root, [process.pid; 2], address)?;
        let mark = (self.0.findings.one_at_a_time(process.user[0], || library::mark(&file)))?;
        let first = Rank { family: family::WRAPPED, ..self.0.template };
        let pidfd = open_process(process.pid)?;
        let number = self.0.ranks().admit_adopted(process, pidfd, &first);
        let number = number.ok_or(io::Error::from(io::ErrorKind::QuotaExceeded))?;
        let probe = [(mark, Signature::new(0, shape::MARK))];
        let link = links::attach(&self.0.at_call, (&file, process.pid), number, probe)?;
        let unwanted = self.0.ranks().store_link((process.pid, number), LinkKind::Permanent, link);
        drop(unwanted);
        Ok(())
    }

    /// Starts to sample one of the application's threads in an adopted process.
    pub fn start_sampling(&self, pid: u32, tid: u32) {
        let mut ranks = self.0.ranks();
        if ranks.adopted(pid).is_some() {
            ranks.start_sampling(pid, tid);
        }
    }

    /// What the job's counters have counted between the process's calls, from the previous call of
    /// this method to the last [`Probing::close`](super::Probing::close).
    pub fn take_readings(&self, pid: u32) -> Vec<Reading> {
        let counted = self.0.ranks().adopted(pid).map(|rank| std::mem::take(&mut rank.counted));
        counted.map(|counted| counted.finish(&self.0.rows).readings).unwrap_or_default()
    }

    pub fn release(&self, pid: u32) {
        self.0.ranks().release_adopted(pid);
    }
}
