//! A guest's files: busybox, and our executables linked statically.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use xshell::{Shell, cmd};

use super::Arch;
use crate::cargo::{self, Built};
use crate::{debian, rust_std};

const PASSWD: &str = "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n";
/// Debian's perf, and the libraries that it is linked to.
const PERF: &str = "libbabeltrace1 libbz2-1.0 libc6 libcap2 libcrypt1 libdw1 libelf1 libexpat1 \
    libgcc-s1 libglib2.0-0 liblzma5 libnuma1 libopencsd1 libpcre2-8-0 libperl5.36 libpython3.11 \
    libslang2 libstdc++6 libunwind8 libuuid1 libzstd1 linux-perf zlib1g";
const GROUP: &str = "root:x:0:\nnogroup:x:65534:\n";

/// A root file system, as a folder on this machine.
pub struct Image {
    scratch: TempDir,
    /// A file that the guest sees as a disk, and whose changes are thrown away.
    pub(super) disk: Option<PathBuf>,
    /// Added to the kernel's command line.
    pub parameters: String,
}

impl Image {
    /// Installs and builds whatever a guest of this architecture needs.
    pub fn new(sh: &Shell, arch: Arch) -> Result<Self> {
        debian::install(sh, &arch.packages())?;
        let image = Self::bare(sh, arch, include_str!("init.sh"))?;
        let built = cross_compile(sh, arch)?;
        for executable in built.binaries.iter().chain(&built.tests) {
            image.add(sh, &executable.path, &Path::new("/bin").join(&executable.name))?;
        }
        let root = image.root();
        sh.write_file(root.join("etc/passwd"), PASSWD)?;
        sh.write_file(root.join("etc/group"), GROUP)?;
        Ok(image)
    }

    /// An image with only busybox and the script `init`.
    pub(super) fn bare(sh: &Shell, arch: Arch, init: &str) -> Result<Self> {
        let busybox = debian::unpacked(sh, "busybox-static", arch.debian())?;
        let image = Self { scratch: tempfile::tempdir()?, disk: None, parameters: String::new() };
        image.add(sh, &busybox.join("bin/busybox"), Path::new("/bin/busybox"))?;
        let root = image.root();
        sh.write_file(root.join("init"), init)?;
        cmd!(sh, "chmod +x {root}/init").quiet().run()?;
        Ok(image)
    }

    /// Copies the file or folder `here` to `there` in the guest.
    pub fn add(&self, sh: &Shell, here: &Path, there: &Path) -> Result<()> {
        ensure!(
            !there.iter().any(|part| part == ".."),
            "{} may lead out of the guest; give a path without \"..\"",
            there.display()
        );
        let copy = self.root().join(there.strip_prefix("/").unwrap_or(there));
        sh.create_dir(copy.parent().context("the guest's root has no parent")?)?;
        let cp = cmd!(sh, "cp --recursive --dereference --no-target-directory {here} {copy}");
        Ok(cp.quiet().run()?)
    }

    /// Copies the files of unpacked packages to their places, with their links as they are.
    pub fn overlay(&self, sh: &Shell, files: &Path) -> Result<()> {
        let root = self.root();
        Ok(cmd!(sh, "cp --archive --no-target-directory {files} {root}").quiet().run()?)
    }

    pub fn add_perf(&self, sh: &Shell, arch: Arch) -> Result<()> {
        let packages: Vec<_> = PERF.split(' ').collect();
        self.overlay(sh, &debian::unpacked_together(sh, "perf", &packages, arch.debian())?)
    }

    /// Packs the files into an initramfs whose `init` runs `script`.
    pub(super) fn pack(&self, sh: &Shell, script: &str) -> Result<PathBuf> {
        let archive = self.scratch.path().join("initramfs");
        let _inside = sh.push_dir(self.root());
        sh.write_file("command", script)?;
        // Tests that drop root must be able to read the files, whatever our umask is.
        cmd!(sh, "chmod --recursive a+rX .").quiet().run()?;
        let files = cmd!(sh, "find . -print0").output()?.stdout;
        let cpio = cmd!(sh, "cpio --create --null --quiet --format newc --owner 0:0");
        cpio.arg("--file").arg(&archive).stdin(files).quiet().run()?;
        Ok(archive)
    }

    fn root(&self) -> PathBuf {
        self.scratch.path().join("root")
    }
}

fn cross_compile(sh: &Shell, arch: Arch) -> Result<Built> {
    let gnu = arch.gnu();
    let target = format!("{gnu}-unknown-linux-gnu");
    let mut flags = vec!["-Ctarget-feature=+crt-static".to_owned()];
    if arch.is_foreign() {
        flags.push(format!("-Clinker={gnu}-linux-gnu-gcc"));
    }
    let mut cargo = cargo::binaries(sh, "guest")
        .args(["--test", "guest", "--target", &target])
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    if !rust_std::install_prebuilt(sh, &target)? {
        cargo = rust_std::build_std(sh, cargo, "std")?;
    }
    cargo::build(cargo)
}
