//! Lists the kernel's BPF objects, so that a test needs no bpftool.

use std::io;

use anyhow::Result;

/// The `bpf` commands `BPF_PROG_GET_NEXT_ID`, `BPF_MAP_GET_NEXT_ID` and `BPF_LINK_GET_NEXT_ID`.
const KINDS: [(&str, libc::c_long); 3] = [("prog_id", 11), ("map_id", 12), ("link_id", 31)];

pub fn list() -> Result<()> {
    for (kind, command) in KINDS {
        let mut id = 0;
        while let Some(next) = next_id(command, id)? {
            println!("{kind}:\t{next}");
            id = next;
        }
    }
    Ok(())
}

#[expect(unsafe_code, reason = "libc has no wrapper for the bpf system call")]
fn next_id(command: libc::c_long, after: u32) -> io::Result<Option<u32>> {
    let mut ids = [after, 0];
    // SAFETY: these commands read `start_id` and write `next_id`, which are the two words of `ids`.
    if unsafe { libc::syscall(libc::SYS_bpf, command, ids.as_mut_ptr(), size_of_val(&ids)) } == 0 {
        return Ok(Some(ids[1]));
    }
    let error = io::Error::last_os_error();
    if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) }
}
