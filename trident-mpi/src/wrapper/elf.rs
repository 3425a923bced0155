//! The objects that the loader has mapped, and their symbols.
//!
//! `dlsym` will not do: before glibc 2.34 most programs have not loaded it, and it allocates.

use core::ffi::{CStr, c_char, c_void};
use core::ops::Range;
use core::slice;

use super::arch;
use super::system::{self, nr};
use crate::STRETCH_MARK;

const LOAD: u32 = 1;
const DYNAMIC: u32 = 2;
const READ_ONLY_AFTER_RELOCATION: u32 = 0x6474_e552;

mod tag {
    pub const NEEDED: u64 = 1;
    pub const CALL_RELOCATION_BYTES: u64 = 2;
    pub const HASH: u64 = 4;
    pub const NAMES: u64 = 5;
    pub const SYMBOLS: u64 = 6;
    pub const RELOCATIONS: u64 = 7;
    pub const RELOCATION_BYTES: u64 = 8;
    pub const SONAME: u64 = 14;
    pub const CALL_RELOCATIONS: u64 = 23;
    pub const GNU_HASH: u64 = 0x6fff_fef5;
    pub const VERSIONS: u64 = 0x6fff_fff0;
    pub const RELATIVE_RELOCATIONS: u64 = 0x6fff_fff9;
}

/// The start of `dl_phdr_info`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Object {
    base: usize,
    path: *const c_char,
    segments: *const Segment,
    segment_count: u16,
}

#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    _offset: u64,
    start: usize,
    _physical_and_file_bytes: [u64; 2],
    bytes: usize,
    _alignment: u64,
}

#[repr(C)]
pub struct Symbol {
    name_at: u32,
    pub info: u8,
    _visibility: u8,
    section: u16,
    value: usize,
    _bytes: u64,
}

#[repr(C)]
struct Relocation {
    place: usize,
    kind: u32,
    symbol: u32,
    _addend: i64,
}

/// A word in which the loader has put the address of another object's function.
pub struct Reference {
    place: usize,
    pub is_weak: bool,
    name: *const c_char,
}

impl Reference {
    pub fn value(&self) -> usize {
        // SAFETY: the loader has written this word.
        unsafe { (self.place as *const usize).read_unaligned() }
    }

    pub fn name(&self) -> &'static CStr {
        // SAFETY: the name is in the object's string table.
        unsafe { CStr::from_ptr(self.name) }
    }
}

#[link(name = "c")]
unsafe extern "C" {
    fn dl_iterate_phdr(
        each: extern "C" fn(*const Object, usize, *mut c_void) -> i32,
        data: *mut c_void,
    ) -> i32;
}

/// Searches the objects in the order of loading, which is the loader's search order. The loader's
/// lock is held meanwhile.
pub fn find_map<T>(mut look: impl FnMut(&Object) -> Option<T>) -> Option<T> {
    type Stop<'a> = &'a mut dyn FnMut(&Object) -> bool;
    extern "C" fn each(object: *const Object, _: usize, stop: *mut c_void) -> i32 {
        // SAFETY: the object is the loader's, and `stop` is the pointer that is passed below.
        unsafe { (*stop.cast::<Stop>())(&*object) }.into()
    }
    let mut found = None;
    let mut stop: Stop = &mut |object| {
        found = look(object);
        found.is_some()
    };
    // SAFETY: the closure outlives the call.
    unsafe { dl_iterate_phdr(each, (&raw mut stop).cast()) };
    found
}

/// The `count` objects that were loaded last. Each is looked up separately, because no other
/// function of the loader may be called while its list is locked.
pub fn newest(count: usize) -> impl Iterator<Item = Object> {
    let mut all: usize = 0;
    find_map(|_| {
        all += 1;
        None::<()>
    });
    (all.saturating_sub(count)..all).map_while(|wanted| {
        let mut places = 0..;
        find_map(|object| (places.next() == Some(wanted)).then_some(*object))
    })
}

/// The number of objects that have ever been loaded.
pub fn loaded() -> u64 {
    extern "C" fn first(object: *const Object, _: usize, count: *mut c_void) -> i32 {
        // SAFETY: `dlpi_adds` is the next field of the loader's struct, and `count` is passed
        // below.
        unsafe { *count.cast::<u64>() = *object.add(1).cast() };
        1
    }
    let mut count = 0_u64;
    // SAFETY: the number outlives the call.
    unsafe { dl_iterate_phdr(first, (&raw mut count).cast()) };
    count
}

pub fn holding(address: usize) -> Option<Object> {
    find_map(|object| object.holds(address).then_some(*object))
}

/// Finds an object by a name that `dlopen` would accept.
pub fn named(name: &CStr) -> Option<Object> {
    let is_match = |object: &Object| {
        let folder = object.path().to_bytes().strip_suffix(name.to_bytes());
        matches!(folder, Some([] | [.., b'/']))
            || object.names(tag::SONAME).any(|soname| soname == name)
    };
    find_map(|object| is_match(object).then_some(*object))
}

pub fn wrapper() -> Option<Object> {
    holding(wrapper as *const () as usize)
}

/// Whether an object other than a wrapper defines the symbol. A site may preload a second wrapper.
pub fn is_provided(name: &CStr) -> bool {
    let provides = |object: &Object| {
        object.definition(name).is_some() && object.definition(STRETCH_MARK).is_none()
    };
    find_map(|object| provides(object).then_some(())).is_some()
}

/// The addresses of the first two definitions that follow the wrapper in the search order.
pub fn definitions(name: &CStr) -> [Option<usize>; 2] {
    let (mut is_past_us, mut first) = (false, None);
    let second = find_map(|object| {
        let found = is_past_us.then(|| object.address_of(name)).flatten();
        is_past_us |= object.is_wrapper();
        let second = first.and(found);
        first = first.or(found);
        second
    });
    [first, second]
}

impl Object {
    pub fn path(&self) -> &'static CStr {
        // SAFETY: the loader keeps the path.
        if self.path.is_null() { c"" } else { unsafe { CStr::from_ptr(self.path) } }
    }

    pub fn is_wrapper(&self) -> bool {
        self.holds(wrapper as *const () as usize)
    }

    pub fn holds(&self, address: usize) -> bool {
        self.segment(LOAD, address).is_some()
    }

    fn segments(&self) -> &[Segment] {
        // SAFETY: the loader keeps the program headers.
        unsafe { slice::from_raw_parts(self.segments, self.segment_count.into()) }
    }

    fn segment(&self, kind: u32, address: usize) -> Option<&Segment> {
        let offset = address.wrapping_sub(self.base);
        let mut all = self.segments().iter();
        all.find(|segment| {
            segment.kind == kind && offset.wrapping_sub(segment.start) < segment.bytes
        })
    }

    fn values(&self, tag: u64) -> impl Iterator<Item = usize> {
        let entries =
            self.segments().iter().find(|segment| segment.kind == DYNAMIC).map(|dynamic| {
                let start = self.base.wrapping_add(dynamic.start) as *const [u64; 2];
                // SAFETY: the loader has read the same table.
                unsafe { slice::from_raw_parts(start, dynamic.bytes / 16) }
            });
        let entries = entries.unwrap_or_default().iter().take_while(|[found, _]| *found != 0);
        entries.filter(move |[found, _]| *found == tag).map(|[_, value]| *value as usize)
    }

    fn value(&self, tag: u64) -> Option<usize> {
        self.values(tag).next()
    }

    fn names(&self, tag: u64) -> impl Iterator<Item = &'static CStr> {
        self.values(tag).filter_map(|at| {
            // SAFETY: the values of such a tag are offsets in the string table.
            Some(unsafe { CStr::from_ptr(self.table::<c_char>(tag::NAMES)?.add(at)) })
        })
    }

    /// The loaded objects that this one names in `DT_NEEDED`.
    pub fn needed(&self) -> impl Iterator<Item = Self> {
        self.names(tag::NEEDED).filter_map(named)
    }

    /// glibc adds the base address to most entries of the dynamic section, and musl to none.
    fn table<T>(&self, tag: u64) -> Option<*const T> {
        let value = self.value(tag)?;
        Some(if self.holds(value) { value } else { self.base.wrapping_add(value) } as *const T)
    }

    pub fn address_of(&self, name: &CStr) -> Option<usize> {
        self.definition(name).map(|symbol| self.base.wrapping_add(symbol.value))
    }

    /// The definition of the symbol's default version.
    pub fn definition(&self, name: &CStr) -> Option<&'static Symbol> {
        const HIDDEN_VERSION: u16 = 0x8000;
        let defines = |index: usize| {
            let (symbols, names) = self.symbols_and_names()?;
            // SAFETY: the index is from the object's own tables.
            let (symbol, found) = unsafe {
                let symbol = &*symbols.add(index);
                (symbol, CStr::from_ptr(names.add(symbol.name_at as usize)))
            };
            // SAFETY: the table has an entry for each symbol.
            let version = self.table::<u16>(tag::VERSIONS).map(|all| unsafe { *all.add(index) });
            let is_default = version.unwrap_or(0) & HIDDEN_VERSION == 0;
            (symbol.section != 0 && symbol.info != 0 && is_default && found == name)
                .then_some(symbol)
        };
        // SAFETY: the loader goes through these tables in the same way.
        unsafe {
            let Some(table) = self.table::<u32>(tag::GNU_HASH) else {
                let count = *self.table::<u32>(tag::HASH)?.add(1);
                return (0..count as usize).find_map(defines);
            };
            let step = |hash: u32, byte: &u8| hash.wrapping_mul(33).wrapping_add((*byte).into());
            let hash = name.to_bytes().iter().fold(5381, step);
            let [bucket_count, first, filter_words] = *table.cast::<[u32; 3]>();
            let buckets = table.add(4 + 2 * filter_words as usize);
            let chains = buckets.add(bucket_count as usize);
            let mut index = *buckets.add(hash.checked_rem(bucket_count)? as usize);
            while index != 0 {
                let link = *chains.add(index.checked_sub(first)? as usize);
                if link | 1 == hash | 1
                    && let Some(symbol) = defines(index as usize)
                {
                    return Some(symbol);
                }
                index = if link & 1 == 0 { index + 1 } else { 0 };
            }
            None
        }
    }

    fn symbols_and_names(&self) -> Option<(*const Symbol, *const c_char)> {
        self.table(tag::SYMBOLS).zip(self.table(tag::NAMES))
    }

    /// The object's references to symbols. Most are only called, through the PLT, and those are
    /// left out unless `with_calls` is set.
    pub fn references(&self, with_calls: bool) -> impl Iterator<Item = Reference> {
        const WEAK: u8 = 2;
        let list = |start, bytes| {
            let count = self.value(bytes).unwrap_or(0) / size_of::<Relocation>();
            // SAFETY: the loader has read the same table.
            let all = |start| unsafe { slice::from_raw_parts::<Relocation>(start, count) };
            self.table(start).map_or(&[][..], all)
        };
        let data = list(tag::RELOCATIONS, tag::RELOCATION_BYTES).iter();
        let data = data.skip(self.value(tag::RELATIVE_RELOCATIONS).unwrap_or(0));
        let calls = list(tag::CALL_RELOCATIONS, tag::CALL_RELOCATION_BYTES);
        let tables = self.symbols_and_names();
        data.chain(if with_calls { calls } else { &[] }).filter_map(move |relocation| {
            let (symbols, names) =
                tables.filter(|_| arch::ADDRESS_RELOCATIONS.contains(&relocation.kind))?;
            // SAFETY: the index is from the object's own tables.
            let symbol = unsafe { &*symbols.add(relocation.symbol as usize) };
            let name = names.wrapping_add(symbol.name_at as usize);
            let place = self.base.wrapping_add(relocation.place);
            Some(Reference { place, is_weak: symbol.info >> 4 == WEAK, name })
        })
    }

    /// The symbols that the object defines, with their names, and the addresses that they occupy.
    pub fn hashed_symbols(
        &self,
    ) -> Option<(impl Iterator<Item = (&'static Symbol, &'static CStr)>, Range<usize>)> {
        let ((symbols, names), table) =
            (self.symbols_and_names()?, self.table::<u32>(tag::GNU_HASH)?);
        // SAFETY: the symbols end with the hash chain that starts last.
        unsafe {
            let [bucket_count, first, filter_words] =
                table.cast::<[u32; 3]>().read().map(|word| word as usize);
            let buckets = slice::from_raw_parts(table.add(4 + 2 * filter_words), bucket_count);
            let (chains, start) = (buckets.as_ptr_range().end, *buckets.iter().max()? as usize);
            let last =
                (start.checked_sub(first)?..usize::MAX).find(|at| *chains.add(*at) & 1 != 0)?;
            let all = slice::from_raw_parts(symbols.add(first), last + 1);
            let with_name = move |symbol: &'static Symbol| {
                (symbol, CStr::from_ptr(names.add(symbol.name_at as usize)))
            };
            Some((all.iter().map(with_name), all.as_ptr().addr()..all.as_ptr_range().end.addr()))
        }
    }

    pub fn redirect(&self, reference: &Reference, to: usize) {
        let place = reference.place;
        // SAFETY: the word is writable while the closure runs.
        self.with_writable(place..place + 8, || unsafe {
            (place as *mut usize).write_unaligned(to);
        });
    }

    /// Runs `change` with these addresses of one segment writable, if the system allows that.
    pub fn with_writable(&self, addresses: Range<usize>, change: impl FnOnce()) -> Option<()> {
        let flags = self.segment(LOAD, addresses.start)?.flags as usize;
        // The `PF_` flags of a segment have the bits of `PROT_` in reverse order.
        let mut protection = flags >> 2 & 1 | flags & 2 | (flags & 1) << 2;
        let page = system::page_bytes();
        let protect = |protection| {
            let start = addresses.start & !(page - 1);
            // SAFETY: the pages keep all the rights that they had.
            unsafe { system::syscall(nr::MPROTECT, [start, addresses.end - start, protection]) }
        };
        protect(protection | system::WRITE).ok()?;
        change();
        // The loader protects only the whole pages of `PT_GNU_RELRO`.
        if self.segment(READ_ONLY_AFTER_RELOCATION, addresses.start | (page - 1)).is_some() {
            protection = system::READ;
        }
        protect(protection).ok().map(drop)
    }
}
