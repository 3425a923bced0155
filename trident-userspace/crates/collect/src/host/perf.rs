//! The kernel's perf events: what to open, and groups of open ones.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsRawFd, RawFd};

use perf_event::events::Software;
use perf_event::{Builder, Counter, ReadFormat};

/// The fields of `perf_event_attr` that say what is counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Encoding {
    pub pmu_type: u32,
    /// `config`, `config1` and `config2`.
    pub config: [u64; 3],
    pub exclude_user: bool,
    pub exclude_kernel: bool,
}

impl Encoding {
    /// A builder for a disabled event that counts the calling thread.
    pub fn builder(&self) -> Builder<'static> {
        let mut builder = Builder::new(Software::DUMMY);
        let attr = builder.attrs_mut();
        attr.type_ = self.pmu_type;
        [attr.config, attr.config1, attr.config2] = self.config;
        // Uncore and `msr` PMUs refuse any exclusion, and the builder starts with two.
        builder
            .exclude_user(self.exclude_user)
            .exclude_kernel(self.exclude_kernel)
            .exclude_hv(self.exclude_user || self.exclude_kernel)
            .read_format(
                ReadFormat::GROUP | ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING,
            );
        builder
    }
}

/// The kernel refused one member of a group.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct OpenError {
    pub member: usize,
    pub cause: io::Error,
}

/// Cumulative counts of an open group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupCounts {
    pub enabled_ns: u64,
    pub running_ns: u64,
    pub values: Vec<u64>,
}

/// Events that the kernel schedules together. Dropping the group frees their counters.
pub struct PerfGroup {
    leader: Counter,
    members: Vec<Counter>,
}

impl PerfGroup {
    /// Opens a disabled group that counts everything on `cpu`.
    pub fn open(
        encodings: impl IntoIterator<Item = Encoding>,
        cpu: u32,
    ) -> Result<Self, OpenError> {
        Self::open_with(encodings, |builder| _ = builder.any_pid().one_cpu(cpu as usize))
    }

    /// Like [`Self::open`], but the group displaces every group that is not pinned. If it does not
    /// fit beside the other pinned groups, reading it fails.
    pub fn pinned(
        encodings: impl IntoIterator<Item = Encoding>,
        cpu: u32,
    ) -> Result<Self, OpenError> {
        // The kernel lets only a leader be pinned.
        let is_leader = Cell::new(true);
        Self::open_with(encodings, |builder| {
            builder.any_pid().one_cpu(cpu as usize).pinned(is_leader.take());
        })
    }

    /// Opens a disabled group that counts the calling thread.
    pub fn for_this_thread(
        encodings: impl IntoIterator<Item = Encoding>,
    ) -> Result<Self, OpenError> {
        Self::open_with(encodings, |_| {})
    }

    /// Opens a group that counts this thread's future descendants, from their exec on.
    pub fn inherited(encodings: impl IntoIterator<Item = Encoding>) -> Result<Self, OpenError> {
        Self::open_with(encodings, |builder| _ = builder.inherit(true).enable_on_exec(true))
    }

    fn open_with(
        encodings: impl IntoIterator<Item = Encoding>,
        configure: impl Fn(&mut Builder),
    ) -> Result<Self, OpenError> {
        let mut builders = encodings.into_iter().map(|encoding| {
            let mut builder = encoding.builder();
            configure(&mut builder);
            builder
        });
        let mut leader = builders
            .next()
            .ok_or_else(|| io::Error::other("an empty group"))
            .and_then(|builder| builder.build())
            .map_err(|cause| OpenError { member: 0, cause })?;
        // Enabled members follow their leader, so one ioctl starts or stops them all.
        let members = (1..)
            .zip(builders)
            .map(|(member, mut builder)| {
                builder
                    .enabled(true)
                    .build_with_group(&mut leader)
                    .map_err(|cause| OpenError { member, cause })
            })
            .collect::<Result<_, _>>()?;
        Ok(Self { leader, members })
    }

    pub fn enable(&mut self) -> io::Result<()> {
        self.leader.enable()
    }

    pub fn disable(&mut self) -> io::Result<()> {
        self.leader.disable()
    }

    /// Interrupts the group's CPU. Going offline breaks a group up (`__perf_remove_from_context`),
    /// after which fewer values may come back.
    pub fn read(&mut self) -> io::Result<GroupCounts> {
        let data = self.leader.read_group()?;
        let nanoseconds = |time: Option<std::time::Duration>| {
            u64::try_from(time.unwrap_or_default().as_nanos()).unwrap_or(u64::MAX)
        };
        Ok(GroupCounts {
            enabled_ns: nanoseconds(data.time_enabled()),
            running_ns: nanoseconds(data.time_running()),
            values: data.iter().map(|entry| entry.value()).collect(),
        })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        std::iter::once(&self.leader).chain(&self.members).map(AsRawFd::as_raw_fd)
    }
}
