//! Checks the HTML page's script and style, with tools from npm that only this check needs.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{debian, folders};

const FOLDER: &str = "trident-userspace/crates/render/src/html";
const TYPESCRIPT: &str = "5.9.3";
const BIOME: &str = "2.6.11";
const UPLOT: &str = "1.6.32";

pub fn lint(sh: &Shell) -> Result<()> {
    if cmd!(sh, "npm --version").quiet().ignore_stdout().run().is_err() {
        debian::install(sh, &["nodejs", "npm"])?;
    }
    let tools = folders::cached(&format!("npm_{TYPESCRIPT}_{BIOME}_{UPLOT}"), |folder| {
        let install = cmd!(sh, "npm install --prefix {folder} --no-save --no-audit --no-fund");
        let packages = [("typescript", TYPESCRIPT), ("@biomejs/biome", BIOME), ("uplot", UPLOT)];
        let packages = packages.map(|(name, version)| format!("{name}@{version}"));
        Ok(install.arg("--ignore-scripts").args(packages).run()?)
    })?
    .join("node_modules");

    let _inside = sh.push_dir(FOLDER);
    let uplot = tools.join("uplot/dist");
    for file in ["uPlot.iife.min.js", "uPlot.min.css"] {
        let ours = format!("vendor/uplot-{UPLOT}/{file}");
        let same = sh.read_binary_file(&ours)? == sh.read_binary_file(uplot.join(file))?;
        ensure!(same, "{FOLDER}/{ours} is not the file that uPlot published");
    }
    let options = "--noEmit --checkJs --allowJs --strict --noUncheckedIndexedAccess --skipLibCheck \
                   --allowUmdGlobalAccess --target es2023 --module preserve";
    cmd!(sh, "{tools}/.bin/tsc script/main.js {uplot}/uPlot.d.ts")
        .args(options.split_whitespace())
        .run()?;
    Ok(cmd!(sh, "{tools}/.bin/biome ci --error-on-warnings script style").run()?)
}
