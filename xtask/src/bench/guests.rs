//! The benchmarks that run in a guest, and count what a context switch costs on its emulated PMU.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::Shell;

use crate::spelling::name;
use crate::vm::{self, Arch, Cgroups, Image, Kernel, Machine, Rig, rig};

/// The instructions that each tool adds to a context switch, on arm64.
pub fn instructions(sh: &Shell) -> Result<()> {
    let image = Image::new(sh, Arch::Arm64)?;
    image.add_perf(sh, Arch::Arm64)?;
    let machine = Machine::new(Arch::Arm64, Kernel::Linux6_12, 1, Cgroups::V2);
    run(sh, machine, &image, include_str!("instructions.sh"))
}

/// The PMU's registers that each tool reads and writes at a context switch, on the rig.
pub fn registers(sh: &Shell) -> Result<()> {
    for cpu in Rig::value_variants() {
        let script = format!("cpu={}\n{}", name(cpu), include_str!("registers.sh"));
        // Each CPU needs a new image, because booting adds that CPU's drivers to it.
        run(sh, cpu.machine(), &rig::image(sh)?, &script)?;
    }
    Ok(())
}

fn run(sh: &Shell, machine: Machine, image: &Image, script: &str) -> Result<()> {
    let status = vm::boot(sh, machine, image, script, Duration::from_mins(10))?;
    ensure!(status == 0, "the benchmark failed in the guest");
    Ok(())
}
