//! Debian's Open MPI and MPICH for a guest, and a program built against each.

use std::path::Path;

use anyhow::Result;
use xshell::{Shell, cmd};

use super::{Arch, Image};
use crate::{debian, folders};

/// The packages that MPI needs for shared memory and TCP: a fraction of their full dependencies.
const RUNTIME: &str = "libatomic1 libc6 libevent-core-2.1-7 libevent-pthreads-2.1-7 libgcc-s1 \
    libhwloc15 libibverbs1 libmpich12 libmunge2 libnl-3-200 libnl-route-3-200 libnuma1 libopenmpi3 \
    libpmix2 libslurm38 libucx0 libudev1 mpich openmpi-bin openmpi-common zlib1g";
const HEADERS: [&str; 2] = ["libmpich-dev", "libopenmpi-dev"];

/// Puts `launch` on the guest's `PATH`, and `halo` and `leave` for each library, as `halo.mpich`.
pub fn add(sh: &Shell, image: &Image, arch: Arch) -> Result<()> {
    let packages: Vec<_> = RUNTIME.split(' ').collect();
    let runtime = debian::unpacked_together(sh, "mpi", &packages, arch.debian())?;
    let headers = debian::unpacked_together(sh, "mpi-headers", &HEADERS, arch.debian())?;
    image.overlay(sh, &runtime)?;

    let (programs, scratch) = (folders::checkout().join("tests/programs"), sh.create_temp_dir()?);
    image.add(sh, &programs.join("launch.sh"), Path::new("/bin/launch"))?;
    let triple = format!("{}-linux-gnu", arch.gnu());
    for (name, include, library) in [
        ("openmpi", format!("usr/lib/{triple}/openmpi/include"), "libmpi.so.40"),
        ("mpich", format!("usr/include/{triple}/mpich"), "libmpich.so.12"),
    ] {
        for (stem, source) in [("halo", "halo.c"), ("leave", "harm/leave.c")] {
            let program = scratch.path().join(name);
            let gcc = cmd!(sh, "{triple}-gcc -O2 -fexceptions -Wall -Wextra -Werror")
                .arg("-Wl,--allow-shlib-undefined")
                .arg(programs.join(source))
                .args([Path::new("-I"), &headers.join(&include), Path::new("-o"), &program]);
            gcc.arg(runtime.join("usr/lib").join(&triple).join(library)).quiet().run()?;
            image.add(sh, &program, Path::new(&format!("/bin/{stem}.{name}")))?;
        }
    }
    Ok(())
}
