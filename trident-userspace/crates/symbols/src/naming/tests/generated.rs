//! Tests for code that has no binary: the kernel, and the output of JIT compilers.

use std::fs;
use std::io::Write;

use super::{Frame, Namer, root};
use crate::naming::kernel::Table;

#[test]
fn a_kernel_address_is_in_the_function_before_it() {
    let list = "\
        ffffffff81000000 T _stext\n\
        ffffffff81000000 T startup_64\n\
        ffffffff81000100 T __pfx_schedule\n\
        ffffffff81000110 T schedule\n\
        ffffffff81000200 D jiffies\n\
        ffffffffc0001000 t nfs_read\t[nfs]\n";
    let table = Table::parse(list.as_bytes());
    let find = |offset: u64| table.find(0xffff_ffff_0000_0000 + offset);
    assert_eq!(
        [0x8000_0000, 0x8100_0000, 0x8100_01ff, 0x8100_0200, 0xc000_1010, 0xd000_0000].map(find),
        [None, Some("startup_64"), Some("schedule"), None, Some("nfs_read"), None]
    );
    assert_eq!(Table::parse(&b"0000000000000000 T hidden\n"[..]).find(16), None);
}

#[test]
fn this_kernel_is_named_if_it_shows_its_addresses() {
    let list = fs::read_to_string("/proc/kallsyms").unwrap();
    let address = list.lines().find_map(|line| line.strip_suffix(" T vfs_read")).unwrap();
    let address = u64::from_str_radix(address, 16).unwrap();
    let frame = Namer::default().kernel(&[address + 4]).remove(0);
    assert_eq!(frame.as_ref().map(|frame| &*frame.name), (address != 0).then_some("vfs_read"));
}

#[test]
fn a_perf_map_is_followed_as_it_grows_and_is_rewritten() {
    let pid = std::process::id();
    let mut builder = tempfile::Builder::new();
    let name = format!("perf-{pid}.map");
    let mut namer = Namer::default();
    let mut labels = |addresses: &[u64]| -> Vec<_> {
        let frames = namer.jit(&root().temporary().unwrap(), pid, addresses);
        frames.iter().map(|frame| frame.as_ref().map(Frame::label).unwrap_or_default()).collect()
    };
    assert_eq!(labels(&[0x1000]), [""]);
    let mut map = builder.prefix(&name).rand_bytes(0).tempfile_in("/tmp").unwrap();
    write!(map, "1000 100 Old::run(int, int)\nnonsense\n0x2000 0x10 py::main:/a/b.py\n3000 10 ha")
        .unwrap();
    assert_eq!(labels(&[0x10ff, 0x1100, 0x2000, 0x3000]), ["Old::run(int, int)", "", "main", ""]);
    write!(map, "lf\n1040 10 new\nffffffffffffffff 10 wraps\n").unwrap();
    assert_eq!(labels(&[0x1040, 0x1050, 0x3000, 1]), ["new", "Old::run(int, int)", "half", ""]);
    fs::write(&map, "5000 10 another process\n").unwrap();
    assert_eq!(labels(&[0x1040, 0x5000]), ["", "another process"]);
}
