//! Tells MPI's code from the application's, by the names of a rank's mappings.

use trident_ebpf::mpi::{CODE_RANGES, Code, code};

use crate::sources::process::{Content, Mapping};

/// The prefixes of the file names of Open MPI's components.
const COMPONENTS: [&str; 2] = ["mca_", "libmca_"];
/// The prefixes of MPI's bindings and transports.
#[rustfmt::skip]
const SUPPORT: [&str; 19] = [
    "libmpi", "libopen-", "libpmi", "libevent", "libhwloc", "libucp.", "libuct", "libucs", "libucm",
    "libucc", "libfabric", "libpsm", "libibverbs", "libmlx", "librdmacm", "libefa", "libcxi",
    "libhcoll", "libxpmem",
];
/// The prefixes of the libraries that both MPI and the application call.
const SHARED: [&str; 7] = ["libc.", "libc-", "libpthread", "librt.", "librt-", "libaio", "ld-"];

/// `library` is the name of the file that has the probes.
fn kind(mapping: &Mapping, library: &str) -> u64 {
    let name = match &mapping.content {
        Content::File(file) => file.name(),
        Content::Vdso => return code::SHARED,
        // The kernel runs the instruction that a probe has replaced in a page of its own.
        Content::Generated => {
            let bytes = mapping.addresses.end - mapping.addresses.start;
            let is_page = bytes == rustix::param::page_size() as u64;
            return if is_page { code::SUPPORT } else { code::APPLICATION };
        }
    };
    let is_among = |names: &[&str]| names.iter().any(|start| name.starts_with(start));
    if *name == *library || is_among(&COMPONENTS) {
        code::LIBRARY
    } else if is_among(&SUPPORT) {
        code::SUPPORT
    } else if is_among(&SHARED) {
        code::SHARED
    } else {
        code::APPLICATION
    }
}

/// Inserts a new mapping in place of those that it overlaps. No other entry moves.
pub fn insert(ranges: &mut [Code; CODE_RANGES], mapping: &Mapping, library: &str) {
    let (start, end, kind) =
        (mapping.addresses.start, mapping.addresses.end, kind(mapping, library));
    let overlaps = |range: &&mut Code| range.start() < end && start < range.start() + range.bytes();
    for range in ranges.iter_mut().filter(overlaps) {
        // The kernel reports an `mprotect` of part of a mapping as a new mapping.
        if range.kind() == kind && range.start() <= start && end <= range.start() + range.bytes() {
            return;
        }
        *range = Code::VACANT;
    }
    let new = Code::new(start, end, kind).filter(|_| kind != code::APPLICATION);
    if let Some((place, new)) = ranges.iter_mut().find(|range| range.bytes() == 0).zip(new) {
        *place = new;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Maps files at these ranges of pages in turn, and returns the kind of code in pages 0 to 7.
    fn kinds(mapped: &[(u64, u64, &str)]) -> [u64; 8] {
        let mut ranges = [Code(0); CODE_RANGES];
        for &(first, end, name) in mapped {
            let mapping = Mapping::new(first << 12..end << 12, 0, ([8, 1], 1), name.as_bytes());
            insert(&mut ranges, &mapping, "libmpi.so.40");
        }
        std::array::from_fn(|page| {
            let holds =
                |range: &&Code| ((page as u64) << 12).wrapping_sub(range.start()) < range.bytes();
            ranges.iter().find(holds).map_or(code::APPLICATION, |range| range.kind())
        })
    }

    #[test]
    fn a_fortran_binding_is_support_code_and_a_component_is_library_code() {
        let names = ["/app", "/l/libmpi.so.40", "/l/libmpi_mpifh.so.40", "/l/mca_io_romio.so"];
        let mapped: Vec<_> = (1..).zip(names).map(|(page, name)| (page, page + 1, name)).collect();
        let expected = [code::APPLICATION, code::LIBRARY, code::SUPPORT, code::LIBRARY];
        assert_eq!(kinds(&mapped)[1..5], expected);
    }

    #[test]
    fn a_library_takes_the_place_of_one_that_was_unloaded_and_a_patched_page_does_not() {
        let before = [(1, 3, "/l/mca_btl_tcp.so"), (4, 7, "/l/libc.so.6")];
        let after = [(2, 4, "/l/libblas.so"), (5, 6, "/l/libc.so.6")];
        let found = kinds(&[before, after].concat());
        assert_eq!(found[1..4], [code::APPLICATION; 3]);
        assert_eq!(found[4..7], [code::SHARED; 3]);
    }
}
