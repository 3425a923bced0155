//! Runs a cargo build and finds the executables that it made.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The executables of one build, by the name of their cargo target.
pub struct Built(HashMap<String, PathBuf>);

impl Built {
    pub fn executable(&self, name: &str) -> Result<&Path> {
        self.0.get(name).map(PathBuf::as_path).with_context(|| format!("cargo built no {name}"))
    }
}

/// Runs `cargo`, a command that compiles, with its progress and diagnostics on stderr.
pub fn build(cargo: xshell::Cmd) -> Result<Built> {
    let shown = cargo.to_string();
    eprintln!("$ {shown}");
    let output = Command::from(cargo)
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo")?;
    ensure!(output.status.success(), "`{shown}` failed");

    let mut executables = HashMap::new();
    for message in serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>() {
        let message = message?;
        let target = &message["target"];
        // A binary's unit tests have the binary's name.
        let unit_tests = message["profile"]["test"] == true && target["kind"][0] != "test";
        if let (Some(name), Some(path)) = (target["name"].as_str(), message["executable"].as_str())
            && !unit_tests
        {
            executables.insert(name.to_owned(), PathBuf::from(path));
        }
    }
    Ok(Built(executables))
}
