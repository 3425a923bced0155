//! Other MPIs than Debian's, from conda-forge, and mpi4py's wheel, for the suite `mpi-others`.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{conda, folders};

const MPI4PY: &str = "mpi4py==4.1.2";
/// Each environment's folder, by which the tests find it, and its packages.
const ENVIRONMENTS: [(&str, &[&str]); 3] = [
    ("openmpi", &["openmpi=5.0", MPI4PY, "python=3.12"]),
    ("mpich", &["mpich=5.0", MPI4PY, "python=3.12"]),
    ("intel", &["impi_rt=2021.17"]),
];

/// Returns the folder that holds the environments. The tests skip a missing one, and say so.
pub fn install(sh: &Shell) -> Result<PathBuf> {
    let folder = sh.create_dir(folders::cache()?.join("mpi-others"))?;
    let wheel = folder.join("wheel");
    cmd!(sh, "python3 -m venv {wheel}").run()?;
    cmd!(sh, "{wheel}/bin/pip install --quiet --only-binary :all: {MPI4PY}").run()?;
    if !conda::is_available(sh) {
        eprintln!("SKIPPED: Open MPI 5, MPICH 5 and Intel MPI need micromamba on the PATH.");
        return Ok(folder);
    }
    for (name, packages) in ENVIRONMENTS {
        if name != "intel" || env::consts::ARCH == "x86_64" {
            conda::environment(sh, packages, &folder.join(name))?;
        }
    }
    Ok(folder)
}
