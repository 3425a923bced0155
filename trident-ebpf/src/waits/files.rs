//! Tells whether a wait on a file is for a disk, a remote file system, the network, or none of
//! these.

use trident_ebpf::wait;

use super::Probed;
use crate::kernel::{Pointer, Task};

/// The `skc_state` of a socket that only waits for clients.
const TCP_LISTEN: u8 = 10;

/// The open files of a task.
#[derive(Clone, Copy)]
pub struct Table {
    files: u64,
    size: u32,
}

impl Table {
    /// A null pointer on this path reads as zero, and so gives an empty table.
    #[inline(always)]
    pub fn of(task: Task<false>) -> Self {
        let files = Pointer::<false>(task.0.read(at!(task_files)));
        let table = Pointer::<false>(files.read(at!(files_table)));
        Self { files: table.read(at!(table_files)), size: table.read(at!(table_size)) }
    }

    /// The address of a descriptor's `struct file`, or zero.
    #[inline(always)]
    pub fn file(self, descriptor: u32) -> u64 {
        let entry = self.files.wrapping_add(u64::from(descriptor) * 8);
        if descriptor < self.size { Pointer::<false>(entry as *const u8).read(0) } else { 0 }
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn of_descriptor(task: u64, descriptor: u32) -> u32 {
    of_file(Table::of(Task::at(task as *const u8)).file(descriptor))
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn of_file(address: u64) -> u32 {
    if address == 0 {
        return wait::SLEEP;
    }
    let file = Pointer::<false>(address as *const u8);
    let inode = Pointer::<false>(file.read(at!(file_inode)));
    match inode.read::<u16>(at!(inode_mode)) >> 12 {
        0o14 => {
            let socket = Pointer::<false>(file.read(at!(file_private)));
            let sock = Pointer::<false>(socket.read(at!(socket_sock)));
            // Only `AF_INET` and `AF_INET6` count. The other families stay within this machine.
            let is_network = matches!(sock.read::<u16>(at!(sock_family)), 2 | 10)
                && sock.read::<u8>(at!(sock_state)) != TCP_LISTEN;
            if is_network { wait::SOCKET } else { wait::SLEEP }
        }
        // A regular file, a block device or a folder.
        0o10 | 0o06 | 0o04 => remote_or(Pointer(inode.read(at!(inode_super))), wait::DISK),
        _ => wait::SLEEP,
    }
}

/// While a task looks up or opens a path, its `nameidata` points to the mount that it has reached.
#[inline(never)]
pub fn of_path(task: Task<false>) -> u32 {
    let Some(walk) = task.0.follow(at!(task_nameidata)) else { return wait::SLEEP };
    let mount = Pointer::<false>(walk.read(at!(nameidata_mount)));
    remote_or(Pointer(mount.read(at!(mount_super))), wait::SLEEP)
}

/// [`wait::REMOTE_FILE`] for a network or FUSE file system, and `otherwise` for any other.
#[inline(always)]
pub fn remote_or(super_block: Probed, otherwise: u32) -> u32 {
    match super_block.read::<u32>(at!(super_magic)) {
        0x6573_5546 // FUSE: CVMFS, EOS, DAOS, sshfs, virtiofs
        | 0x6969 // NFS
        | 0x0BD0_0BD0 // Lustre
        | 0x4750_4653 // GPFS
        | 0x1983_0326 // BeeGFS
        | 0x00C3_6400 // CephFS
        | 0xFF53_4D42 | 0xFE53_4D42 // SMB
        | 0x5346_414F | 0x6B41_4653 // AFS
        | 0x0102_1997 // 9p
        | 0x1803_1977 // WekaFS
        | 0x2003_0528 // OrangeFS
        | 0xAAD7_AAEA // PanFS
        => wait::REMOTE_FILE,
        _ => otherwise,
    }
}
