//! Runs cargo to build our executables, or to install a tool.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

use crate::folders;

/// An executable that cargo made.
pub struct Executable {
    /// The name of its cargo target.
    pub name: String,
    pub path: PathBuf,
    /// The folder of its package.
    pub package: PathBuf,
}

/// The executables of one build.
#[derive(Default)]
pub struct Built {
    pub binaries: Vec<Executable>,
    pub tests: Vec<Executable>,
}

impl Built {
    pub fn binary(&self, name: &str) -> Result<&Path> {
        Ok(&find(&self.binaries, name)?.path)
    }

    pub fn test(&self, name: &str) -> Result<&Executable> {
        find(&self.tests, name)
    }
}

fn find<'a>(executables: &'a [Executable], name: &str) -> Result<&'a Executable> {
    let found = executables.iter().find(|executable| executable.name == name);
    found.with_context(|| format!("cargo built no {name}"))
}

/// The command that builds trident-bpf and the workloads.
pub fn binaries<'a>(sh: &'a Shell, profile: &str) -> Cmd<'a> {
    cmd!(
        sh,
        "cargo build --locked --profile {profile} -p trident-userspace -p trident-tests --bins"
    )
}

/// Compiles a tool from crates.io into the cache, once. Returns the folder of its executables.
pub fn install(sh: &Shell, name: &str, version: &str, options: &[&str]) -> Result<PathBuf> {
    let root = folders::cached(&format!("{name}-{version}"), |root| {
        eprintln!("Installing {name} {version}, which takes a few minutes.");
        Ok(cmd!(sh, "cargo install --locked {name}@{version} {options...} --root {root}").run()?)
    })?;
    Ok(root.join("bin"))
}

/// Runs a cargo command that compiles, and returns the executables that it made. Its progress and
/// diagnostics go to stderr.
pub fn build(cargo: Cmd) -> Result<Built> {
    let shown = cargo.to_string();
    eprintln!("$ {shown}");
    let output = Command::from(cargo)
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "`{shown}` failed");

    let mut built = Built::default();
    for message in serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>() {
        let message = message?;
        let is_test = message["profile"]["test"] == true;
        if is_test { &mut built.tests } else { &mut built.binaries }.extend(executable(&message));
    }
    Ok(built)
}

fn executable(message: &Value) -> Option<Executable> {
    Some(Executable {
        name: message["target"]["name"].as_str()?.to_owned(),
        path: message["executable"].as_str()?.into(),
        package: Path::new(message["manifest_path"].as_str()?).parent()?.to_owned(),
    })
}
