//! Boots a guest, and passes on what it prints and how it ends.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell};

use super::{Arch, Image, Kernel, Machine, rig};
use crate::spelling::name;

/// What `init.sh` prints before the command's exit status.
const STATUS_MARK: &str = "trident-guest-exit-status=";
/// A disk for the oldest kernel, whose block layer differs: 8 MiB of zeros, and 2 ms a request.
const BLANK_DISK: &str = "driver=null-co,size=8388608,read-zeroes=on,latency-ns=2000000";

/// Runs the shell script in a new guest, with its output on our stdout. Returns its exit status.
pub fn boot(
    sh: &Shell,
    machine: Machine,
    image: &Image,
    script: &str,
    limit: Duration,
) -> Result<u8> {
    let qemu = command(sh, machine, image, script)?;
    eprintln!("Booting a guest: {machine}");
    let mut qemu = Command::from(qemu)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot run qemu-system-{}", machine.arch.gnu()))?;
    let console = BufReader::new(qemu.stdout.take().context("QEMU has no stdout")?);
    let (sender, receiver) = mpsc::channel();
    let relay = thread::spawn(move || sender.send(relay(console, io::stdout())));

    let outcome = receiver.recv_timeout(limit);
    qemu.kill()?;
    qemu.wait()?;
    // A last, unfinished line tells where a guest hung.
    let _ = relay.join();
    outcome.ok().with_context(|| format!("stopped the guest at its time limit of {limit:?}"))?
}

fn command<'a>(sh: &'a Shell, machine: Machine, image: &Image, script: &str) -> Result<Cmd<'a>> {
    let Machine { arch, kernel, cpus, cgroups, rig, .. } = machine;
    let (board, console) = match arch {
        Arch::X86 if rig.is_some() => ("-M q35", "ttyS0"),
        // QEMU's PMU has an instruction event only with -icount.
        Arch::Arm64 => ("-M virt -cpu neoverse-n1 -icount shift=0,sleep=off", "ttyAMA0"),
        // A whole distribution runs faster without the newer instructions to emulate.
        Arch::X86 if image.disk.is_some() => ("-M q35 -cpu qemu64", "ttyS0"),
        Arch::X86 => ("-M q35 -cpu max", "ttyS0"),
    };
    let common = format!("console={console} quiet oops=panic panic=-1");
    let mut parameters = vec![common, format!("trident_cgroups={}", name(&cgroups))];
    let mut qemu = match rig {
        Some(cpu) => rig::qemu(sh, cpu, machine, image)?,
        None => sh.cmd(format!("qemu-system-{}", arch.gnu())).arg("-smp").arg(cpus.to_string()),
    };
    let drive = if let Some(disk) = &image.disk {
        parameters.push("mitigations=off systemd.unit=guest.service".to_owned());
        parameters.push(cgroups.for_systemd().to_owned());
        Some(format!("file={},format=raw,snapshot=on", disk.to_string_lossy().replace(',', ",,")))
    } else {
        let is_oldest = matches!((arch, kernel, rig), (Arch::X86, Kernel::Linux5_10, None));
        is_oldest.then(|| BLANK_DISK.to_owned())
    };
    if let Some(drive) = drive {
        // NVMe is the only kind of disk for which Debian's cloud kernels need no module.
        let drive = format!("{drive},id=disk,if=none");
        qemu = qemu.args(["-drive", &drive, "-device", "nvme,drive=disk,serial=1"]);
    }
    parameters.extend(rig.map(|_| rig::PARAMETERS.to_owned()));
    parameters.push(image.parameters.clone());
    Ok(qemu
        .args("-accel tcg -m 2G -no-reboot -nodefaults -nic none -display none".split(' '))
        .args(board.split(' '))
        .args(["-serial", "stdio", "-append", &parameters.join(" "), "-kernel"])
        .arg(machine.vmlinuz(sh)?)
        .arg("-initrd")
        .arg(image.pack(sh, script)?))
}

/// Copies the console to `output` until the command's exit status comes.
fn relay(mut console: impl BufRead, mut output: impl Write) -> Result<u8> {
    let mut line = Vec::new();
    while console.read_until(b'\n', &mut line)? > 0 {
        if let Some((unfinished, status)) = String::from_utf8_lossy(&line).split_once(STATUS_MARK) {
            output.write_all(unfinished.as_bytes())?;
            return status.trim().parse().context("the guest's exit status is garbled");
        }
        output.write_all(&line)?;
        line.clear();
    }
    anyhow::bail!("the guest stopped before its command ended")
}

#[cfg(test)]
mod tests {
    use super::relay;

    #[test]
    fn output_without_a_last_newline_is_kept_apart_from_the_status() {
        let mut output = Vec::new();
        let status = relay(&b"one\ntwotrident-guest-exit-status=42\nreboot\n"[..], &mut output);
        assert_eq!((status.unwrap(), &output[..]), (42, &b"one\ntwo"[..]));
    }

    #[test]
    fn a_guest_that_crashes_is_a_failure() {
        assert!(relay(&b"test result: ok\nKernel panic\n"[..], Vec::new()).is_err());
    }
}
