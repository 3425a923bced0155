//! The three kinds of package. Each function writes one into `folder`, and returns its path.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::glibc;
use super::tree::{CONFIGURATION, Tree};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const LICENCE: &str = env!("CARGO_PKG_LICENSE");
const SUMMARY: &str = "Tells what limits a job: the core, memory, I/O or waiting";
const DESCRIPTION: &str = "Measures every job on a batch node, and leaves its owner a summary.";
const INSTALLED: &str = "dist/package/installed.sh";
const REMOVING: &str = "dist/package/removing.sh";

pub fn deb(sh: &Shell, tree: &Tree, folder: &Path) -> Result<PathBuf> {
    let architecture = if ARCH == "aarch64" { "arm64" } else { "amd64" };
    let root = tree.copy(sh, "deb")?;
    let drop_in = root.join("usr/lib/systemd/system/trident-bpf.service.d/sys-admin.conf");
    cmd!(sh, "install -D --mode=644 dist/sys-admin.conf {drop_in}").quiet().run()?;
    let usage = cmd!(sh, "du --summarize --apparent-size -k {root}").quiet().read()?;
    let (kib, _) = usage.split_once('\t').context("du gave no size")?;
    let control = root.join("DEBIAN");
    let fields = [
        "Package: trident-bpf",
        &format!("Version: {VERSION}"),
        &format!("Architecture: {architecture}"),
        "Maintainer: The trident-bpf authors",
        &format!("Installed-Size: {kib}"),
        &format!("Depends: libc6 (>= {})", glibc::OLDEST),
        "Section: admin",
        "Priority: optional",
        &format!("Description: {SUMMARY}\n {DESCRIPTION}\n"),
    ];
    sh.write_file(control.join("control"), fields.join("\n"))?;
    sh.write_file(control.join("conffiles"), format!("{CONFIGURATION}\n"))?;
    sh.copy_file(INSTALLED, control.join("postinst"))?;
    sh.copy_file(REMOVING, control.join("prerm"))?;
    cmd!(sh, "chmod --recursive go-w,a+rX {control}").quiet().run()?;
    let package = folder.join(format!("trident-bpf_{VERSION}_{architecture}.deb"));
    // Every dpkg reads gzip.
    let build = cmd!(sh, "dpkg-deb --root-owner-group -Zgzip -z6 --build {root} {package}");
    build.quiet().ignore_stdout().run()?;
    Ok(package)
}

pub fn rpm(sh: &Shell, tree: &Tree, folder: &Path) -> Result<PathBuf> {
    let (root, work) = (tree.root(), sh.create_temp_dir()?);
    let scripts = [INSTALLED, REMOVING].map(|script| sh.current_dir().join(script));
    let [root, installed, removing] = [&root, &scripts[0], &scripts[1]].map(|path| path.display());
    let spec = work.path().join("trident-bpf.spec");
    sh.write_file(
        &spec,
        format!(
            "Name: trident-bpf
Version: {VERSION}
Release: 1
Summary: {SUMMARY}
License: {LICENCE}
%description
{DESCRIPTION}
%install
cp --archive '{root}/.' %{{buildroot}}
%post -f \"{installed}\"
%preun -f \"{removing}\"
%files
%dir /etc/trident-bpf
%config(noreplace) {CONFIGURATION}
/usr/bin/*
/usr/lib/systemd/system/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/*/_trident-bpf
/usr/share/trident-bpf
%doc /usr/share/doc/trident-bpf
%doc /usr/share/man/man1/*
"
        ),
    )?;
    let name = format!("trident-bpf-{VERSION}-1.{ARCH}.rpm");
    let definitions = [
        format!("_topdir {}", work.path().display()),
        format!("_rpmdir {}", folder.display()),
        format!("_rpmfilename {name}"),
        // Leave the files unchanged, and compress them so that AlmaLinux 8's rpm can read them.
        "__os_install_post %{nil}".to_owned(),
        "_build_id_links none".to_owned(),
        "_binary_payload w6.gzdio".to_owned(),
        "_buildhost localhost".to_owned(),
    ];
    let definitions = definitions.iter().flat_map(|definition| ["--define", definition]);
    cmd!(sh, "rpmbuild --quiet -bb {definitions...} {spec}").quiet().run()?;
    Ok(folder.join(name))
}

pub fn tarball(sh: &Shell, tree: &Tree, folder: &Path) -> Result<PathBuf> {
    let name = format!("trident-bpf-{VERSION}-{ARCH}");
    let above = tree.copy(sh, &name)?.join("..");
    let package = folder.join(format!("{name}.tar.gz"));
    let tar = cmd!(sh, "tar --create --gzip --sort=name --owner=root:0 --group=root:0");
    tar.arg("--file").arg(&package).arg("--directory").arg(above).arg(name).quiet().run()?;
    Ok(package)
}
