//! How much memory a process can have gained in some time, given that each new page costs a fault.

use std::path::Path;

use crate::sources::kernel_file::{KernelFile, field};

const SETTINGS: &str = "/sys/kernel/mm/transparent_hugepage";

/// In bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Growth {
    /// The growth if each fault brought one small page.
    pub in_pages: u64,
    /// The growth if the faults also got all the huge pages that the node handed out meanwhile.
    pub at_most: u64,
}

/// The huge pages that the node handed out in some time. The kernel does not count them by process.
#[derive(Clone, Copy, Default)]
pub struct HugePages {
    pub bytes: u64,
    /// The size of the largest huge page.
    pub size: u64,
}

impl HugePages {
    /// `faults` is `None` if they were not counted.
    pub fn growth(self, faults: Option<u64>) -> Growth {
        let Some(faults) = faults else { return Growth { in_pages: 0, at_most: u64::MAX } };
        let in_pages = faults.saturating_mul(procfs::page_size());
        let huge = self.bytes.min(faults.saturating_mul(self.size));
        Growth { in_pages, at_most: in_pages.saturating_add(huge) }
    }
}

pub struct HugePageCounters {
    vmstat: Option<KernelFile>,
    size: u64,
    /// The counters and sizes of the enabled smaller huge pages, which `vmstat` leaves out.
    smaller: Vec<(KernelFile, u64)>,
}

impl HugePageCounters {
    pub fn open() -> Self {
        let settings = Path::new(SETTINGS);
        let size = KernelFile::open(settings.join("hpage_pmd_size")).and_then(|file| file.number());
        let folders = settings.read_dir().into_iter().flatten().flatten();
        let smaller = folders.filter_map(|folder| {
            let name = folder.file_name().into_string().ok()?;
            let kib = name.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse::<u64>().ok()?;
            let setting = KernelFile::open(folder.path().join("enabled"))?.text()?;
            let file = KernelFile::open(folder.path().join("stats/anon_fault_alloc"))?;
            (Some(kib << 10) != size && !setting.contains("[never]")).then_some((file, kib << 10))
        });
        Self {
            vmstat: size.and_then(|_| KernelFile::open("/proc/vmstat".into())),
            size: size.unwrap_or(0),
            smaller: smaller.collect(),
        }
    }

    /// The huge pages since boot.
    pub fn read(&self) -> HugePages {
        let text = self.vmstat.as_ref().and_then(KernelFile::text).unwrap_or_default();
        let keys = ["thp_fault_alloc", "thp_file_alloc"];
        let largest: u64 = keys.into_iter().filter_map(|key| field(&text, key)).sum();
        let smaller = self.smaller.iter().filter_map(|(file, size)| Some(file.number()? * size));
        HugePages { bytes: largest * self.size + smaller.sum::<u64>(), size: self.size }
    }
}
