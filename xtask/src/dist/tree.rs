//! The files that every package installs.

use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;
use xshell::{Shell, cmd};

use super::notices;

const DOCUMENTS: &str = "usr/share/doc/trident-bpf";
pub const CONFIGURATION: &str = "/etc/trident-bpf/config.toml";

/// Files and folders of the checkout, by the folder that they go into.
const COPIED: [(&str, &[&str]); 4] = [
    ("etc/trident-bpf", &["dist/config.toml"]),
    ("usr/lib/systemd/system", &["dist/trident-bpf.service"]),
    (
        "usr/share/trident-bpf",
        &["dist/htcondor", "dist/prometheus", "dist/slurm", "dist/sys-admin.conf"],
    ),
    (DOCUMENTS, &["README.md", "CONTRIBUTING.md", "LICENSE-APACHE", "LICENSE-MIT", "docs"]),
];

pub struct Tree {
    scratch: TempDir,
}

impl Tree {
    pub fn new(sh: &Shell, binary: &Path) -> Result<Self> {
        let tree = Self { scratch: tempfile::tempdir()? };
        let root = tree.root();
        cmd!(sh, "install -D {binary} {root}/usr/bin/trident-bpf").quiet().run()?;
        for (folder, sources) in COPIED {
            let folder = sh.create_dir(root.join(folder))?;
            cmd!(sh, "cp --recursive {sources...} {folder}").quiet().run()?;
        }
        notices::write(sh, &root.join(DOCUMENTS))?;
        cmd!(sh, "{binary} write-manual {root}/usr/share").quiet().run()?;
        cmd!(sh, "gzip --best --no-name --recursive {root}/usr/share/man").quiet().run()?;
        // The modes must not depend on our umask.
        cmd!(sh, "chmod --recursive u+w,go-w,a+rX {root}").quiet().run()?;
        Ok(tree)
    }

    pub fn root(&self) -> PathBuf {
        self.scratch.path().join("root")
    }

    /// Copies the tree to a folder called `name`, for a format that adds files or shows that name.
    pub(super) fn copy(&self, sh: &Shell, name: &str) -> Result<PathBuf> {
        let (root, copy) = (self.root(), self.scratch.path().join(name));
        cmd!(sh, "cp --archive --link {root} {copy}").quiet().run()?;
        Ok(copy)
    }
}
