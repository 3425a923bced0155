//! Run by the collector on one process or on all, to learn which are watched.

use aya_ebpf::helpers::generated::bpf_seq_write;
use trident_ebpf::mpi::Watched;

use crate::{
    kernel::{Task, Visit},
    owner, sampler,
};

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn trident_census(visit: &Visit) -> i32 {
    let Some(task) = visit.task().map(Task::numbered) else { return 0 };
    let owner = owner::of(task, task.tgid());
    if task.tid() == task.tgid() && sampler::is_sampled(owner) {
        let watched = Watched { pid: task.visible_pid(), owner, user: task.user() };
        let size = size_of::<Watched>() as u32;
        // SAFETY: the buffer has the size given.
        unsafe { bpf_seq_write(visit.output().cast(), (&raw const watched).cast(), size) };
    }
    0
}
