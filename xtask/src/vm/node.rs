//! A batch node: Debian with systemd and its schedulers, and our package ready to be installed.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::Shell;

use super::{Arch, Image};
use crate::dist::{self, Tree};
use crate::spelling::name;
use crate::{debian, folders, sudo};

const ACCOUNTS: &str = "--customize-hook=for name in owner neighbour; do \
                        chroot \"$1\" useradd --create-home $name; done";

#[derive(Clone, Copy, ValueEnum)]
pub enum Debian {
    /// With Slurm
    #[value(name = "12")]
    Bookworm,
    /// With Slurm and `HTCondor`
    #[value(name = "13")]
    Trixie,
}

pub fn packages() -> Vec<&'static str> {
    [&Arch::X86.packages()[..], &dist::PACKAGES, &["e2fsprogs", "mmdebstrap"]].concat()
}

/// An image with the package at `/root/trident-bpf.deb`. No scheduler is started in it.
pub fn image(sh: &Shell, release: Debian) -> Result<Image> {
    ensure!(!Arch::X86.is_foreign(), "a batch node can only be built on x86-64");
    debian::install(sh, &packages())?;
    let mut image = Image::bare(sh, Arch::X86, include_str!("node-init.sh"))?;
    image.disk = Some(disk(sh, release)?);
    image.add(sh, &folders::checkout().join("xtask/src/vm/node"), Path::new("/node"))?;

    let scratch = sh.create_temp_dir()?;
    let built = dist::compile(sh, "guest", &["--test", "guest"])?;
    let deb = dist::deb(sh, &Tree::new(sh, built.binary("trident-bpf")?)?, scratch.path())?;
    image.add(sh, &deb, Path::new("/node/root/trident-bpf.deb"))?;
    image.add(sh, built.binary("workload")?, Path::new("/node/usr/local/bin/workload"))?;
    image.add(sh, &built.test("guest")?.path, Path::new("/node/usr/local/bin/guest"))?;
    Ok(image)
}

fn disk(sh: &Shell, release: Debian) -> Result<PathBuf> {
    // Debian 12 has no HTCondor, and conda-forge builds it without the daemons.
    let (suite, schedulers) = match release {
        Debian::Bookworm => ("bookworm", "--include=slurmctld,slurmd"),
        Debian::Trixie => ("trixie", "--include=slurmctld,slurmd,condor"),
    };
    let folder = folders::cached(&format!("debian-{}-node", name(&release)), |folder| {
        eprintln!("Installing Debian {} on a guest's disk, as root.", name(&release));
        let (files, disk) = (folder.join("files"), folder.join("disk"));
        // Create the file first, so that it belongs to us and not to root.
        sh.write_file(&disk, "")?;
        let as_root = |program| sudo::as_root(sh, program, &[]);
        let install = as_root("mmdebstrap")
            .args(["--variant=apt", "--include=systemd-sysv,dbus,procps", schedulers])
            .args([ACCOUNTS, suite])
            .arg(&files);
        let pack = as_root("mke2fs").args(["-q", "-t", "ext4", "-d"]).args([&files, &disk]);
        let made = install.run().and_then(|()| pack.arg("2G").run());
        as_root("rm").args(["--recursive", "--force", "--one-file-system"]).arg(files).run()?;
        Ok(made?)
    })?;
    Ok(folder.join("disk"))
}
