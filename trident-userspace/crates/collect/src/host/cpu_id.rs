//! Which processor this is, spelled as in perf's map files.

use std::fs;
use std::path::Path;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuId {
    /// `GenuineIntel-6-55-4`, or the MIDR as `0x00000000410fd493`. Empty if unknown.
    pub id: String,
    /// The name that the processor gives itself.
    pub brand: Option<String>,
}

impl CpuId {
    /// `PERF_CPUID` overrides the hardware's id, as it does for perf.
    pub fn detect(sysfs: &Path, cpu: u32) -> Self {
        let midr = sysfs.join(format!("devices/system/cpu/cpu{cpu}/regs/identification/midr_el1"));
        let given = std::env::var("PERF_CPUID").ok().filter(|id| !id.trim().is_empty());
        given.or_else(|| fs::read_to_string(midr).ok()).map_or_else(ask_cpuid, |id| Self::new(&id))
    }

    pub fn new(id: &str) -> Self {
        let id = id.trim();
        let id = midr(id).map_or_else(|| id.to_owned(), |midr| format!("{midr:#018x}"));
        Self { id, brand: None }
    }

    pub fn is_intel(&self) -> bool {
        self.id.starts_with("GenuineIntel")
    }

    /// Arm's revision rNpM as 16 × N + M; `None` for other processors.
    pub fn arm_revision(&self) -> Option<u32> {
        midr(&self.id).map(|midr| (midr >> 16 & 0xf0) | (midr & 0xf))
    }
}

fn midr(id: &str) -> Option<u32> {
    u32::from_str_radix(id.strip_prefix("0x")?, 16).ok()
}

/// Avoids `/proc/cpuinfo`, which before Linux 5.19 interrupts every CPU for its frequency.
#[cfg(target_arch = "x86_64")]
fn ask_cpuid() -> CpuId {
    use std::arch::x86_64::__cpuid;

    let text = |words: &[u32]| {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        String::from_utf8_lossy(&bytes).trim_matches(['\0', ' ']).to_owned()
    };
    let vendor = __cpuid(0);
    let vendor = text(&[vendor.ebx, vendor.edx, vendor.ecx]);
    let brand = (__cpuid(0x8000_0000).eax >= 0x8000_0004).then(|| {
        let leaves = [0x8000_0002, 0x8000_0003, 0x8000_0004].map(__cpuid);
        text(leaves.map(|leaf| [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx]).as_flattened())
    });
    CpuId { id: spell_signature(&vendor, __cpuid(1).eax), brand }
}

#[cfg(not(target_arch = "x86_64"))]
fn ask_cpuid() -> CpuId {
    CpuId::default()
}

#[cfg(any(target_arch = "x86_64", test))]
fn spell_signature(vendor: &str, signature: u32) -> String {
    let nibble = |index: u32| signature >> (4 * index) & 0xf;
    let family = nibble(2) + if nibble(2) == 0xf { signature >> 20 & 0xff } else { 0 };
    let model = nibble(1) + if family >= 6 { nibble(4) << 4 } else { 0 };
    format!("{vendor}-{family}-{model:X}-{:X}", nibble(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signatures_are_spelled_as_perf_spells_them() {
        assert_eq!(spell_signature("GenuineIntel", 0x5_0654), "GenuineIntel-6-55-4");
        assert_eq!(spell_signature("AuthenticAMD", 0xa1_0f11), "AuthenticAMD-25-11-1");
    }

    #[test]
    fn a_midr_gives_its_revision_however_it_is_padded() {
        assert_eq!(CpuId::new("0x410FD493\n").id, "0x00000000410fd493");
        assert_eq!(CpuId::new("0x00000000411fd492").arm_revision(), Some(0x12));
        assert_eq!(CpuId::new("GenuineIntel-6-55-4").arm_revision(), None);
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn cpuid_agrees_with_the_kernel() {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap();
        let field = |key: &str| {
            let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
            fields.find(|(name, _)| name.trim() == key).unwrap().1.trim()
        };
        let [model, stepping] = ["model", "stepping"].map(|key| field(key).parse::<u32>().unwrap());
        let id = format!("{}-{}-{model:X}-{stepping:X}", field("vendor_id"), field("cpu family"));
        assert_eq!(ask_cpuid(), CpuId { id, brand: Some(field("model name").to_owned()) });
    }
}
