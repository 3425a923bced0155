//! The processor, its topology and its PMUs, in one place.

use std::collections::BTreeMap;
use std::path::Path;

use trident_core::catalog::Catalog;
use trident_core::model::Host;
use trident_core::model::constants::{HARDWARE_PMUS, REHEARSAL};

use super::cpu_id::CpuId;
use super::pmu::{Pmu, PmuKind, SOFTWARE_TYPE};
use super::sysfs::attribute;
use super::topology::{Topology, online_cpus};

#[derive(Clone, Debug)]
pub struct Machine {
    pub cpu: CpuId,
    pub topology: Topology,
    pub pmus: Vec<Pmu>,
    /// The NMI watchdog holds a counter on every CPU.
    pub watchdog: bool,
    /// The sysfs tree is the running kernel's, so events can be tested by opening them.
    pub live: bool,
}

impl Machine {
    pub fn detect(sysfs: &Path) -> anyhow::Result<Self> {
        let first_cpu = online_cpus(sysfs)?.first().copied().unwrap_or(0);
        Ok(Self {
            cpu: CpuId::detect(sysfs, first_cpu),
            topology: Topology::read(sysfs)?,
            pmus: Pmu::discover(sysfs)?,
            watchdog: kernel_setting("nmi_watchdog") == "1",
            live: rustix::fs::statfs(sysfs).is_ok_and(|fs| fs.f_type == libc::SYSFS_MAGIC),
        })
    }

    pub fn core_pmus(&self) -> impl Iterator<Item = &Pmu> {
        self.pmus.iter().filter(|pmu| pmu.kind == PmuKind::Core)
    }

    /// The CPUs on which to open a core PMU; `None` for all.
    pub fn cpus_of(&self, core: &Pmu) -> anyhow::Result<Option<Vec<u32>>> {
        if self.core_pmus().count() == 1 { Ok(None) } else { core.cpus() }
    }

    /// Whether this is a made-up sysfs tree in which software clocks stand in for hardware PMUs.
    pub fn is_rehearsal(&self) -> bool {
        let is_clock = |pmu: &Pmu| pmu.perf_type().is_ok_and(|kind| kind == SOFTWARE_TYPE);
        !self.live && self.pmus.iter().any(|pmu| pmu.kind != PmuKind::Free && is_clock(pmu))
    }

    pub fn describe(&self, catalog: &Catalog) -> Host {
        let uname = rustix::system::uname();
        let model = catalog.identify(&self.cpu.id);
        let name = self.cpu.brand.as_ref().or_else(|| catalog.table(model).title.as_ref());
        let hardware = self.pmus.iter().filter(|pmu| pmu.kind != PmuKind::Free).count();
        let mut constants = BTreeMap::from([(HARDWARE_PMUS.to_owned(), hardware as f64)]);
        constants.extend(self.cpu.arm_revision().map(|r| ("revision".to_owned(), f64::from(r))));
        constants.extend(self.is_rehearsal().then(|| (REHEARSAL.to_owned(), 1.0)));
        Host {
            name: uname.nodename().to_string_lossy().into_owned(),
            boot_id: kernel_setting("random/boot_id"),
            kernel: uname.release().to_string_lossy().into_owned(),
            arch: uname.machine().to_string_lossy().into_owned(),
            cpu: name.unwrap_or(&self.cpu.id).clone(),
            cpu_id: self.cpu.id.clone(),
            model: model.map(str::to_owned),
            cpus: self.topology.sockets.len().try_into().unwrap_or(u32::MAX),
            sockets: self.topology.sockets.values().max().map_or(0, |last| last + 1),
            smt: self.topology.smt,
            constants,
            pcie_stacks: BTreeMap::new(),
        }
    }
}

/// The sysctl `kernel.NAME`, or an empty string if this kernel lacks it.
fn kernel_setting(name: &str) -> String {
    attribute(Path::new("/proc/sys/kernel"), name)
}
