//! The commands of the `bpf` system call that aya lacks, or offers in an unsuitable form.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::panic::resume_unwind;
use std::{io, ptr, thread};

use aya_obj::Function;
use aya_obj::generated::{
    BPF_F_TEST_RUN_ON_CPU, bpf_attach_type, bpf_attr, bpf_cmd, bpf_map_type, bpf_prog_type,
};
use bytemuck::Pod;
use rustix::io::DupFlags;

/// How many entries of a map one call reads.
const BATCH: u32 = 1024;
const STORING_THREADS: u32 = 32;
/// Lets the maps in an array of maps differ in length.
const BPF_F_INNER_MAP: u32 = 1 << 12;

/// Calls `bpf` with an attribute that `fill` has completed. Its pointers must outlive the call.
fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<RawFd> {
    // SAFETY: the union is plain integers, and the kernel wants the unused ones zero.
    let mut attr: bpf_attr = unsafe { std::mem::zeroed() };
    fill(&mut attr);
    call(command, &mut attr)
}

fn call(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<RawFd> {
    let (command, attr) = (command as libc::c_int, ptr::from_mut(attr));
    // SAFETY: the attribute has the size given, and the callers below keep its pointers valid.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attr, size_of::<bpf_attr>()) };
    RawFd::try_from(result).ok().filter(|result| *result >= 0).ok_or_else(io::Error::last_os_error)
}

/// Like `bpf`, for the commands that return a new descriptor.
fn create(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new, so nothing else owns it.
    bpf(command, fill).map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) })
}

/// Replaces `map` by a perf event array of any size, before the programs that use it are loaded.
/// aya would clamp it to one entry for each CPU. That would need a map for each counter, an
/// unrolled loop over those maps, and map updates at each rotation.
pub fn resize_perf_array(map: BorrowedFd<'_>, name: &str, entries: u32) -> io::Result<()> {
    let kind = bpf_map_type::BPF_MAP_TYPE_PERF_EVENT_ARRAY;
    replace(map, create_array(kind, name, (entries, 4), None, 0)?)
}

/// Replaces `map` by an array of maps, each of which holds one buffer of `bytes`.
pub fn make_buffers(map: BorrowedFd<'_>, name: &str, entries: u32, bytes: u32) -> io::Result<()> {
    make_tables(map, name, entries, bytes)?;
    let store = |index| store_descriptor(map, index, table(name, (1, bytes))?.as_raw_fd());
    // Each store waits for a grace period (`maybe_wait_bpf_programs`), which threads can share.
    let threads = entries.min(STORING_THREADS);
    let share = |first| (first..entries).step_by(threads as usize).try_for_each(store);
    thread::scope(|scope| {
        let start = |first| thread::Builder::new().spawn_scoped(scope, move || share(first));
        let started: Vec<_> = (0..threads).map(start).collect::<io::Result<_>>()?;
        started
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|thread| resume_unwind(thread)))
    })
}

/// Replaces `map` by an empty array of maps, for tables of any length with values of `bytes`.
pub fn make_tables(map: BorrowedFd<'_>, name: &str, entries: u32, bytes: u32) -> io::Result<()> {
    let kind = bpf_map_type::BPF_MAP_TYPE_ARRAY_OF_MAPS;
    replace(map, create_array(kind, name, (entries, 4), Some(&table(name, (1, bytes))?), 0)?)
}

/// Creates the first table of an array from [`make_tables`]. `size` is its length and value size.
pub fn fill_table(map: BorrowedFd<'_>, name: &str, size: (u32, u32)) -> io::Result<()> {
    store_descriptor(map, 0, table(name, size)?.as_raw_fd())
}

fn table(name: &str, size: (u32, u32)) -> io::Result<OwnedFd> {
    create_array(bpf_map_type::BPF_MAP_TYPE_ARRAY, name, size, None, BPF_F_INNER_MAP)
}

/// For an array of maps, `inner` is the template of the maps that it will hold.
fn create_array(
    kind: bpf_map_type,
    name: &str,
    (entries, value_size): (u32, u32),
    inner: Option<&OwnedFd>,
    flags: u32,
) -> io::Result<OwnedFd> {
    create(bpf_cmd::BPF_MAP_CREATE, |attr| {
        // SAFETY: every member of the union is plain integers.
        let create = unsafe { &mut attr.__bindgen_anon_1 };
        (create.map_type, create.map_flags) = (kind as u32, flags);
        (create.key_size, create.value_size, create.max_entries) = (4, value_size, entries);
        create.inner_map_fd = inner.map_or(0, |map| map.as_raw_fd().cast_unsigned());
        create.map_name[..name.len()].copy_from_slice(bytemuck::cast_slice(name.as_bytes()));
    })
}

fn replace(map: BorrowedFd<'_>, other: OwnedFd) -> io::Result<()> {
    // SAFETY: the descriptor stays open, and only its real owner closes it.
    let mut target = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(map.as_raw_fd()) });
    Ok(rustix::io::dup3(other, &mut target, DupFlags::CLOEXEC)?)
}

/// Stores a counter in a perf event array.
pub fn store_counter(map: BorrowedFd<'_>, index: u32, counter: RawFd) -> io::Result<()> {
    store_descriptor(map, index, counter)
}

fn store_descriptor(map: BorrowedFd<'_>, index: u32, descriptor: RawFd) -> io::Result<()> {
    bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, |attr| {
        // SAFETY: every member of the union is plain integers.
        let update = unsafe { &mut attr.__bindgen_anon_2 };
        update.map_fd = map.as_raw_fd().cast_unsigned();
        update.key = (&raw const index) as u64;
        update.__bindgen_anon_1.value = (&raw const descriptor) as u64;
    })
    .map(drop)
}

/// Removes a counter from a perf event array, which would otherwise keep the counter alive.
pub fn remove_counter(map: BorrowedFd<'_>, index: u32) -> io::Result<()> {
    let removed = bpf(bpf_cmd::BPF_MAP_DELETE_ELEM, |attr| {
        // SAFETY: every member of the union is plain integers.
        let delete = unsafe { &mut attr.__bindgen_anon_2 };
        delete.map_fd = map.as_raw_fd().cast_unsigned();
        delete.key = (&raw const index) as u64;
    });
    match removed {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

/// Runs a `raw_tp` program once, in an interrupt on `cpu` or else in this thread. Unlike aya's
/// version, this needs only a descriptor, and may be used between fork and exec.
pub fn run_program(
    program: BorrowedFd<'_>,
    cpu: Option<u32>,
    arguments: [u64; 3],
) -> io::Result<()> {
    bpf(bpf_cmd::BPF_PROG_TEST_RUN, |attr| {
        // SAFETY: every member of the union is plain integers.
        let test = unsafe { &mut attr.test };
        test.prog_fd = program.as_raw_fd().cast_unsigned();
        test.ctx_in = arguments.as_ptr() as u64;
        test.ctx_size_in = 3 * u64::BITS / 8;
        if let Some(cpu) = cpu {
            (test.flags, test.cpu) = (BPF_F_TEST_RUN_ON_CPU, cpu);
        }
    })
    .map(drop)
}

fn length<T>(items: &[T]) -> io::Result<u32> {
    items.len().try_into().map_err(io::Error::other)
}

pub fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    let size = length(btf)?;
    create(bpf_cmd::BPF_BTF_LOAD, |attr| {
        // SAFETY: every member of the union is plain integers.
        let load = unsafe { &mut attr.__bindgen_anon_7 };
        (load.btf, load.btf_size) = (btf.as_ptr() as u64, size);
    })
}

/// Loads a relocated function for [`attach_probes`]. Unless `log` is empty, it receives the end of
/// the verifier's log.
pub fn load_probe(
    function: &Function,
    license: &CStr,
    btf: BorrowedFd<'_>,
    log: &mut [u8],
) -> io::Result<OwnedFd> {
    let (functions, lines) =
        (function.func_info.func_info_bytes(), function.line_info.line_info_bytes());
    let number = |count: usize| u32::try_from(count).map_err(io::Error::other);
    let function_sizes = (number(function.func_info.len())?, number(function.func_info_rec_size)?);
    let line_sizes = (number(function.line_info.len())?, number(function.line_info_rec_size)?);
    let (instructions, log_size) = (length(&function.instructions)?, length(log)?);
    create(bpf_cmd::BPF_PROG_LOAD, |attr| {
        // SAFETY: every member of the union is plain integers.
        let load = unsafe { &mut attr.__bindgen_anon_3 };
        load.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
        load.expected_attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
        let name = &function.name.as_bytes()[..function.name.len().min(load.prog_name.len() - 1)];
        load.prog_name[..name.len()].copy_from_slice(bytemuck::cast_slice(name));
        (load.insns, load.insn_cnt) = (function.instructions.as_ptr() as u64, instructions);
        (load.license, load.prog_btf_fd) =
            (license.as_ptr() as u64, btf.as_raw_fd().cast_unsigned());
        (load.func_info, load.line_info) = (functions.as_ptr() as u64, lines.as_ptr() as u64);
        (load.func_info_cnt, load.func_info_rec_size) = function_sizes;
        (load.line_info_cnt, load.line_info_rec_size) = line_sizes;
        if log_size != 0 {
            (load.log_buf, load.log_size, load.log_level) = (log.as_mut_ptr() as u64, log_size, 1);
        }
    })
}

/// Attaches `program` to offsets in `file`, for process `pid` only, until the returned link is
/// closed. Each of `probes` is an offset and its cookie.
pub fn attach_probes(
    program: BorrowedFd<'_>,
    (file, pid): (BorrowedFd<'_>, u32),
    probes: &[(u64, u64)],
) -> io::Result<OwnedFd> {
    let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let (offsets, cookies): (Vec<u64>, Vec<u64>) = probes.iter().copied().unzip();
    let count = length(probes)?;
    // A pid of zero would probe every process.
    if pid == 0 {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    create(bpf_cmd::BPF_LINK_CREATE, |attr| {
        // SAFETY: every member of the unions is plain integers.
        let link = unsafe { &mut attr.link_create };
        link.__bindgen_anon_1.prog_fd = program.as_raw_fd().cast_unsigned();
        link.attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
        // SAFETY: as above.
        let all = unsafe { &mut link.__bindgen_anon_3.uprobe_multi };
        (all.offsets, all.cookies) = (offsets.as_ptr() as u64, cookies.as_ptr() as u64);
        (all.path, all.cnt, all.pid) = (path.as_ptr() as u64, count, pid);
    })
}

/// Returns an iterator file. Reading it runs `program` on thread `tid`, or on all threads if zero.
pub fn visit_tasks(program: BorrowedFd<'_>, tid: u32) -> io::Result<File> {
    let which = [tid, 0, 0];
    let link = create(bpf_cmd::BPF_LINK_CREATE, |attr| {
        // SAFETY: every member of the unions is plain integers.
        let link = unsafe { &mut attr.link_create };
        link.__bindgen_anon_1.prog_fd = program.as_raw_fd().cast_unsigned();
        link.attach_type = bpf_attach_type::BPF_TRACE_ITER as u32;
        // SAFETY: as above.
        let only = unsafe { &mut link.__bindgen_anon_3.__bindgen_anon_1 };
        if tid != 0 {
            (only.iter_info, only.iter_info_len) = (which.as_ptr() as u64, 3 * u32::BITS / 8);
        }
    })?;
    let visit = |attr: &mut bpf_attr| attr.iter_create.link_fd = link.as_raw_fd().cast_unsigned();
    create(bpf_cmd::BPF_ITER_CREATE, visit).map(File::from)
}

/// Reads all entries of a hash map in batches. aya would make two system calls for each entry.
pub fn entries<K: Pod, V: Pod>(map: &aya::maps::MapData) -> io::Result<Vec<(K, V)>> {
    let info = map.info().map_err(io::Error::other)?;
    assert_eq!(
        [info.key_size(), info.value_size()].map(|size| size as usize),
        [size_of::<K>(), size_of::<V>()]
    );
    let (mut keys, mut values) =
        (vec![K::zeroed(); BATCH as usize], vec![V::zeroed(); BATCH as usize]);
    let (mut all, mut bucket) = (Vec::new(), 0_u64);
    // SAFETY: the union is plain integers, and the kernel wants the unused ones zero.
    let mut attr: bpf_attr = unsafe { std::mem::zeroed() };
    attr.batch.map_fd = std::os::fd::AsFd::as_fd(map.fd()).as_raw_fd().cast_unsigned();
    (attr.batch.in_batch, attr.batch.out_batch) =
        ((&raw mut bucket) as u64, (&raw mut bucket) as u64);
    loop {
        (attr.batch.keys, attr.batch.values) =
            (keys.as_mut_ptr() as u64, values.as_mut_ptr() as u64);
        attr.batch.count = BATCH;
        let is_last = match call(bpf_cmd::BPF_MAP_LOOKUP_BATCH, &mut attr) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => true,
            other => other.map(|_| false)?,
        };
        // SAFETY: every member of the union is plain integers.
        let count = unsafe { attr.batch.count } as usize;
        all.extend(keys.iter().copied().zip(values.iter().copied()).take(count));
        if is_last {
            return Ok(all);
        }
    }
}
