//! The licences of others' code in the binary, which ask to be handed on with it.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

const UPLOT: &str = "trident-userspace/crates/render/src/html/vendor";
/// How the names of such files begin.
const NAMES: [&str; 4] = ["copying", "copyright", "licen", "notice"];

/// Writes them into `folder`, which has our own licences.
pub fn write(sh: &Shell, folder: &Path) -> Result<()> {
    let sysroot = cmd!(sh, "rustc --print sysroot").read()?;
    let library = Path::new(&sysroot).join("share/doc/rust/COPYRIGHT-library.html");
    sh.copy_file(library, folder.join("LICENSE-RUST.html"))?;
    Ok(sh.write_file(folder.join("LICENSE-THIRD-PARTY"), text(sh)?)?)
}

fn text(sh: &Shell) -> Result<String> {
    let tree = cmd!(sh, "cargo tree --locked --all-features -p trident-userspace -p trident-ebpf");
    let tree = tree.args(["--edges=normal,no-proc-macro", "--prefix=none"]).read()?;
    let linked: BTreeSet<_> = tree.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    let metadata = cmd!(
        sh,
        "cargo metadata --locked --all-features --format-version=1 --filter-platform=host-tuple"
    );
    let metadata: Value = serde_json::from_str(&metadata.read()?)?;

    let mut text = "trident-bpf holds the code below, and Rust's standard library \
                    (LICENSE-RUST.html).\nSQLite, which libsqlite3-sys holds, is in the public domain.\n"
        .to_owned();
    for vendored in sh.read_dir(UPLOT)? {
        let name = vendored.file_name().unwrap_or_default().display();
        write!(text, "\n======== {name} ========\n{}", files(sh, &vendored)?)?;
    }
    for package in metadata["packages"].as_array().context("cargo listed no packages")? {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        // The line of one of our own crates goes on with its path.
        let name = format!("{} v{}", field("name"), field("version"));
        if !linked.contains(&*name) {
            continue;
        }
        let (licence, source) = (field("license"), field("repository"));
        let folder = Path::new(field("manifest_path")).with_file_name("");
        let mut terms = files(sh, &folder)?;
        if terms.is_empty() {
            let is_ours = licence.split(" OR ").any(|one| ["MIT", "Apache-2.0"].contains(&one));
            ensure!(is_ours, "{name} comes without the text of its licence, {licence}");
            terms =
                holders(package, &folder) + "\nThe terms are in LICENSE-MIT and LICENSE-APACHE.\n";
        }
        write!(text, "\n======== {name} ({licence}) ========\n{source}\n{terms}")?;
    }
    Ok(text)
}

fn files(sh: &Shell, folder: &Path) -> Result<String> {
    let mut text = String::new();
    for path in sh.read_dir(folder)?.iter().filter(|path| path.is_file()) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if NAMES.iter().any(|start| name.to_lowercase().starts_with(start)) {
            write!(text, "\n---- {name} ----\n{}", sh.read_file(path)?)?;
        }
    }
    Ok(text)
}

/// Of a crate that has no licence file: its authors, and any copyright line of its source.
fn holders(package: &Value, folder: &Path) -> String {
    let source = fs::read_to_string(folder.join("src/lib.rs")).unwrap_or_default();
    let comments = source.lines().filter_map(|line| line.strip_prefix("// "));
    let authors = package["authors"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let copyrights = comments.filter(|line| line.starts_with("Copyright"));
    copyrights.chain(authors).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::{Shell, write};

    #[test]
    fn what_is_linked_has_its_notice_and_what_only_builds_has_none() {
        let sh = Shell::new().unwrap();
        sh.change_dir(crate::folders::checkout());
        let folder = tempfile::tempdir().unwrap();
        write(&sh, folder.path()).unwrap();
        let read = |name| sh.read_file(folder.path().join(name)).unwrap();
        assert!(read("LICENSE-RUST.html").contains("Rust Standard Library"));
        let text = read("LICENSE-THIRD-PARTY");
        // The page's charts, a NOTICE, code within a crate, a crate without a file, the kernel's side.
        for notice in
            ["Leon Sorokin", "Apache Arrow", "Julien Schmidt", "iced project", "= aya-ebpf v"]
        {
            assert!(text.contains(notice), "{notice}");
        }
        for tool in ["= proptest v", "= xshell v", "= serde_derive v", "= trident-"] {
            assert!(!text.contains(tool), "{tool}");
        }
    }
}
