//! Debian's packages: installed on this machine, or unpacked in the cache for a guest.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::{folders, sudo};

/// Installs those of `packages` that are missing, after saying which.
pub fn install(sh: &Shell, packages: &[&str]) -> Result<()> {
    let format = "${db:Status-Status} ${Package}\n";
    let query = cmd!(sh, "dpkg-query --show --showformat {format} {packages...}");
    let Ok(states) = query.ignore_status().ignore_stderr().read() else {
        eprintln!("This is not Debian, so install the like of: {}.", packages.join(" "));
        return Ok(());
    };
    let installed: Vec<_> =
        states.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
    let missing: Vec<_> = packages.iter().copied().filter(|p| !installed.contains(p)).collect();
    if missing.is_empty() {
        return Ok(());
    }

    eprintln!("Installing these packages with apt-get, as root: {}.", missing.join(" "));
    let apt_get =
        || sudo::as_root(sh, "apt-get", &[("DEBIAN_FRONTEND", "noninteractive".as_ref())]);
    update_lists(apt_get())?;
    Ok(apt_get().args(["install", "-qq", "--no-install-recommends"]).args(missing).run()?)
}

/// The files of `package` for `architecture`, which need not be this machine's.
pub fn unpacked(sh: &Shell, package: &str, architecture: &str) -> Result<PathBuf> {
    unpacked_together(sh, package, &[package], architecture)
}

/// The files of all `packages`, in one folder of the cache that is named after `name`.
pub fn unpacked_together(
    sh: &Shell,
    name: &str,
    packages: &[&str],
    architecture: &str,
) -> Result<PathBuf> {
    folders::cached(&format!("{name}_{architecture}"), |folder| {
        unpack(sh, &Apt::new(sh, architecture, None)?, packages, folder)
    })
    .with_context(|| format!("cannot get {name}; guests need apt with Debian 12's sources"))
}

/// The files of these packages of Debian 11, in one folder.
pub fn unpacked_from_11(sh: &Shell, packages: &[&str], architecture: &str) -> Result<PathBuf> {
    folders::cached(&format!("bullseye-{}_{architecture}", packages.join("+")), |folder| {
        unpack(sh, &Apt::new(sh, architecture, Some(("deb", "bullseye")))?, packages, folder)
    })
    .with_context(|| format!("cannot get Debian 11's {}", packages.join(" and ")))
}

/// Unpacks Debian 12's source of `package` as the new folder `target`, with Debian's patches.
pub fn source(sh: &Shell, package: &str, target: &Path) -> Result<()> {
    let Apt { options } = Apt::new(sh, "amd64", Some(("deb-src", "bookworm")))?;
    let download = sh.create_temp_dir()?;
    let _inside = sh.push_dir(download.path());
    cmd!(sh, "apt-get -qq {options...} source --download-only {package}").quiet().run()?;
    let mut files = sh.read_dir(".")?.into_iter();
    let control = files.find(|file| file.extension().is_some_and(|end| end == "dsc"));
    let control = control.context("apt gave no .dsc file")?;
    // Apt has checked the files against the signed lists.
    Ok(cmd!(sh, "dpkg-source -q --no-check --extract {control} {target}").quiet().run()?)
}

/// An apt with private package lists, which needs no root and does not change the machine's apt.
struct Apt {
    options: Vec<String>,
}

impl Apt {
    /// Uses the machine's sources or, given `only`, just that type and suite of its Debian mirror.
    fn new(sh: &Shell, architecture: &str, only: Option<(&str, &str)>) -> Result<Self> {
        let suffix = only.map(|(kind, suite)| format!("_{kind}_{suite}")).unwrap_or_default();
        let state = sh.create_dir(folders::cache()?.join(format!("apt_{architecture}{suffix}")))?;
        sh.create_dir(state.join("lists/partial"))?;
        let mut options = vec![
            format!("-oAPT::Architecture={architecture}"),
            format!("-oAPT::Architectures={architecture}"),
            // The user `_apt`, as whom apt downloads, cannot enter a home folder.
            "-oAPT::Sandbox::User=root".to_owned(),
            format!("-oDir::Cache={}", state.display()),
            format!("-oDir::State::lists={}/lists", state.display()),
            "-oDir::State::status=/dev/null".to_owned(),
        ];
        if let Some((kind, suite)) = only {
            let list = state.join("sources.list");
            sh.write_file(&list, format!("{kind} {} {suite} main\n", mirror(sh)?))?;
            options.push(format!("-oDir::Etc::SourceList={}", list.display()));
            options.push("-oDir::Etc::SourceParts=/dev/null".to_owned());
        }
        update_lists(cmd!(sh, "apt-get").args(&options).quiet())?;
        Ok(Self { options })
    }
}

/// Where this machine gets Debian 12 from.
fn mirror(sh: &Shell) -> Result<String> {
    let (format, release) = ("$(REPO_URI)", "Release: bookworm");
    let found =
        cmd!(sh, "apt-get indextargets --no-release-info --format {format} {release}").read()?;
    let mirror = found.lines().next().context("apt has no source for Debian 12")?;
    Ok(mirror.to_owned())
}

fn unpack(sh: &Shell, Apt { options }: &Apt, packages: &[&str], folder: &Path) -> Result<()> {
    eprintln!("Downloading Debian's {}.", packages.join(" "));
    // A kernel's name changes with each upload; a meta-package depends on the latest.
    let relations = cmd!(sh, "apt-cache {options...} depends {packages...}").read()?;
    let kernel = relations.lines().find_map(|line| {
        line.trim().strip_prefix("Depends: ").filter(|name| name.starts_with("linux-image-"))
    });
    let names = kernel.as_ref().map_or(packages, std::slice::from_ref);

    let download = sh.create_temp_dir()?;
    let _inside = sh.push_dir(download.path());
    cmd!(sh, "apt-get -qq {options...} download {names...}").quiet().run()?;
    for archive in sh.read_dir(".")? {
        cmd!(sh, "dpkg-deb --extract {archive} {folder}").quiet().run()?;
    }
    Ok(())
}

/// Ignores the exit status, as any unreachable source fails the update. A package that is really
/// missing fails the next step.
fn update_lists(apt_get: Cmd) -> Result<()> {
    Ok(apt_get.args(["update", "-qq"]).ignore_status().run()?)
}
