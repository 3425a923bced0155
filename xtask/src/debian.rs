//! Debian's packages: installed on this machine, or unpacked in the cache for a guest.

use std::path::PathBuf;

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

/// The files of all these in one folder, which the cache knows by `name`.
pub fn unpacked_together(
    sh: &Shell,
    name: &str,
    packages: &[&str],
    architecture: &str,
) -> Result<PathBuf> {
    folders::cached(&format!("{name}_{architecture}"), |folder| {
        eprintln!("Downloading Debian's {} for {architecture}.", packages.join(" "));
        // Lists of our own leave the machine's apt as it is, and need no root.
        let state = sh.create_dir(folders::cache()?.join(format!("apt_{architecture}")))?;
        sh.create_dir(state.join("lists/partial"))?;
        let options = &[
            format!("-oAPT::Architecture={architecture}"),
            format!("-oAPT::Architectures={architecture}"),
            // Apt's own user cannot enter a home folder.
            "-oAPT::Sandbox::User=root".to_owned(),
            format!("-oDir::Cache={}", state.display()),
            format!("-oDir::State::lists={}/lists", state.display()),
            "-oDir::State::status=/dev/null".to_owned(),
        ];
        update_lists(cmd!(sh, "apt-get {options...}").quiet())?;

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
    })
    .with_context(|| format!("cannot get {name}; guests need apt with Debian 12's sources"))
}

/// An unrelated source that is down fails the update, so only a missing package is an error.
fn update_lists(apt_get: Cmd) -> Result<()> {
    Ok(apt_get.args(["update", "-qq"]).ignore_status().run()?)
}
