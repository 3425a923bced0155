//! The rig: an x86 guest whose PMU is simulated by a patched QEMU, and driven by Linux's own Intel
//! and AMD drivers. `tests/rig/README.md` says what it can show.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::{Arch, Image, Machine, Rig};
use crate::{debian, folders};

/// The watchdog takes a counter, as on a real node. The rest makes an emulated boot quick.
pub const PARAMETERS: &str = "nmi_watchdog=1 mitigations=off tsc=reliable cryptomgr.notests";
/// The tools that build QEMU, and the firmware that it boots.
pub const PACKAGES: [&str; 10] = [
    "dpkg-dev",
    "gcc",
    "libfdt-dev",
    "libglib2.0-dev",
    "libpixman-1-dev",
    "meson",
    "ninja-build",
    "qemu-system-data",
    "seabios",
    "zlib1g-dev",
];
const CONFIGURATION: &str = "--target-list=x86_64-softmmu --without-default-features \
    --without-default-devices --with-devices-x86_64=rig --enable-tcg --enable-fdt=system \
    --disable-tools --disable-docs --disable-debug-info --disable-werror --disable-install-blobs \
    --with-git-submodules=ignore";
/// PCI functions: one tells Linux which socket the bus belongs to, and two are memory channels.
const SKYLAKE_UNCORE: &str = "-device sim-pmu-pci,addr=0a.0,multifunction=on \
    -device sim-pmu-pci,addr=0a.2,device-id=0x2042 -device sim-pmu-pci,addr=0a.6,device-id=0x2046";

/// An x86 image with perf, which serves for comparison and as a second user of the counters.
pub fn image(sh: &Shell) -> Result<Image> {
    let image = Image::new(sh, Arch::X86)?;
    image.add_perf(sh, Arch::X86)?;
    Ok(image)
}

/// Puts the drivers and `simload` into `image`, and returns the start of QEMU's command line.
pub(super) fn qemu<'a>(
    sh: &'a Shell,
    rig: Rig,
    machine: Machine,
    image: &Image,
) -> Result<Cmd<'a>> {
    debian::install(sh, &PACKAGES)?;
    add_files(sh, rig, machine, image)?;
    let (model, devices) = match rig {
        Rig::Genoa => ("EPYC-Milan,model=17,xlevel=0x80000022", ""),
        Rig::Skylake => ("Skylake-Server,model=85", SKYLAKE_UNCORE),
        Rig::SapphireRapids => ("Skylake-Server,model=143,stepping=8", ""),
    };
    // The uncore and RAPL drivers refuse a virtual machine.
    let cpu = format!("{model},-hypervisor,check=off");
    let threads = if machine.cpus.is_multiple_of(2) { 2 } else { 1 };
    // Skylake gets one socket, because only the first has memory channels.
    let is_dual = machine.cpus.is_multiple_of(4) && !matches!(rig, Rig::Skylake);
    let smp = format!("{},sockets={},threads={threads}", machine.cpus, 1 + u8::from(is_dual));
    let qemu = patched_qemu(sh)?;
    Ok(cmd!(sh, "{qemu} -L /usr/share/qemu -L /usr/share/seabios -cpu {cpu} -smp {smp}")
        .args(devices.split_whitespace())
        .args(machine.icount.then_some(["-icount", "shift=0,sleep=off"]).into_iter().flatten())
        .env("QEMU_SIM_PMU", sources().join("rates.txt")))
}

fn add_files(sh: &Shell, rig: Rig, machine: Machine, image: &Image) -> Result<()> {
    let scratch = sh.create_temp_dir()?;
    let (source, simload) = (sources().join("simload.c"), scratch.path().join("simload"));
    cmd!(sh, "gcc -O1 -g -Wall -Wextra -Werror -static -o {simload} {source}").quiet().run()?;
    image.add(sh, &simload, Path::new("/bin/simload"))?;

    let kernel = machine.kernel_files(sh)?;
    let uncore = matches!(rig, Rig::Skylake).then_some("intel-uncore.ko");
    for name in ["rapl.ko"].into_iter().chain(uncore) {
        let pattern = format!("*/arch/x86/events/*{name}*");
        let found = cmd!(sh, "find {kernel} -path {pattern}").read()?;
        let found = found.lines().next().with_context(|| format!("the kernel has no {name}"))?;
        // With --force, a module that is not compressed passes through.
        let unpacked = cmd!(sh, "xz --decompress --force --stdout {found}").output()?.stdout;
        sh.write_file(scratch.path().join("modules").join(name), unpacked)?;
    }
    image.add(sh, &scratch.path().join("modules"), Path::new("/modules"))
}

fn sources() -> PathBuf {
    folders::checkout().join("tests/rig")
}

/// Builds QEMU once for each version of the patch.
fn patched_qemu(sh: &Shell) -> Result<PathBuf> {
    let (patch, mut hasher) = (sources().join("qemu/sim-pmu.patch"), DefaultHasher::new());
    (sh.read_file(&patch)?, CONFIGURATION).hash(&mut hasher);
    let folder = folders::cached(&format!("qemu-rig-{:016x}", hasher.finish()), |folder| {
        eprintln!("Building QEMU with a simulated PMU, which takes a few minutes.");
        let scratch = sh.create_temp_dir()?;
        let tree = scratch.path().join("qemu");
        debian::source(sh, "qemu", &tree)?;
        cmd!(sh, "patch --quiet --strip 1 --directory {tree} --input {patch}").quiet().run()?;
        let _inside = sh.push_dir(sh.create_dir(tree.join("build"))?);
        let configure = sh.cmd(tree.join("configure")).args(CONFIGURATION.split_whitespace());
        configure.ignore_stdout().run()?;
        cmd!(sh, "ninja --quiet qemu-system-x86_64").run()?;
        Ok(sh.copy_file("qemu-system-x86_64", folder)?)
    })?;
    Ok(folder.join("qemu-system-x86_64"))
}
