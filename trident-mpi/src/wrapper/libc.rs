//! The functions of the C library that the wrapper intercepts, or that a process may lack.

use core::ffi::{CStr, c_char, c_void};
use core::mem::transmute_copy;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::{elf, system};

pub type StringArray = *const *const c_char;

#[link(name = "c")]
unsafe extern "C" {
    pub static mut environ: StringArray;
    pub safe fn calloc(count: usize, bytes: usize) -> *mut c_void;
    pub fn free(memory: *mut c_void);
}

/// Whether the loader has relocated the wrapper.
pub fn is_relocated() -> bool {
    static TARGET: u8 = 0;
    static POINTER: &u8 = &TARGET;
    // SAFETY: the pointer is only read as a number.
    unsafe { (&raw const POINTER).cast::<usize>().read_volatile() == (&raw const TARGET).addr() }
}

/// The next definition of a function after the wrapper's. `F` is the type of a pointer to it.
pub struct Next<F> {
    address: AtomicUsize,
    name: &'static CStr,
    _kind: core::marker::PhantomData<F>,
}

impl<F> Next<F> {
    const fn new(name: &'static CStr) -> Self {
        Self { address: AtomicUsize::new(0), name, _kind: core::marker::PhantomData }
    }

    pub fn find(&self) -> Option<F> {
        if self.address.load(Relaxed) == 0 {
            self.address.store(elf::definitions(self.name)[0]?, Relaxed);
        }
        // SAFETY: each static gives the type that belongs to its name.
        Some(unsafe { transmute_copy(&self.address.load(Relaxed)) })
    }

    /// For a function that the program has called, and which must therefore exist.
    pub fn get(&self) -> F {
        self.find().unwrap_or_else(|| system::fail(b"a function of the C library is missing\n"))
    }
}

type Exec = unsafe extern "C" fn(*const c_char, StringArray, StringArray) -> i32;
type Spawn = unsafe extern "C" fn(usize, usize, usize, usize, StringArray, StringArray) -> i32;
type Destructor = extern "C" fn(usize);

pub static EXECVE: Next<Exec> = Next::new(c"execve");
pub static EXECVPE: Next<Exec> = Next::new(c"execvpe");
pub static FEXECVE: Next<unsafe extern "C" fn(usize, StringArray, StringArray) -> i32> =
    Next::new(c"fexecve");
pub static EXECVEAT: Next<
    unsafe extern "C" fn(usize, usize, StringArray, StringArray, usize) -> i32,
> = Next::new(c"execveat");
pub static SPAWN: Next<Spawn> = Next::new(c"posix_spawn");
pub static SPAWNP: Next<Spawn> = Next::new(c"posix_spawnp");
pub static SYSTEM: Next<unsafe extern "C" fn(*const c_char) -> i32> = Next::new(c"system");
pub static POPEN: Next<unsafe extern "C" fn(*const c_char, usize) -> usize> = Next::new(c"popen");
pub static START_THREAD: Next<unsafe extern "C" fn(usize, usize, usize, usize) -> i32> =
    Next::new(c"pthread_create");
pub static START_C11_THREAD: Next<unsafe extern "C" fn(usize, usize, usize) -> i32> =
    Next::new(c"thrd_create");
pub static MAKE_KEY: Next<extern "C" fn(&mut u32, Destructor) -> i32> =
    Next::new(c"pthread_key_create");
pub static SET_KEY: Next<extern "C" fn(u32, usize) -> i32> = Next::new(c"pthread_setspecific");
pub static DLSYM: Next<unsafe extern "C" fn(usize, *const c_char) -> usize> = Next::new(c"dlsym");
pub static DLERROR: Next<extern "C" fn() -> usize> = Next::new(c"dlerror");
/// The last six can leave an MPI call without a return or an exception.
pub static HOOKED: [Next<usize>; 9] = [
    Next::new(c"dlopen"),
    Next::new(c"prctl"),
    Next::new(c"syscall"),
    Next::new(c"longjmp"),
    Next::new(c"_longjmp"),
    Next::new(c"siglongjmp"),
    Next::new(c"__longjmp_chk"),
    Next::new(c"setcontext"),
    Next::new(c"swapcontext"),
];

/// Looks up in advance the functions that may be called in a signal handler or after a fork, where
/// the loader's lock may be held.
pub fn find_all() {
    let _ = (EXECVE.find(), EXECVPE.find(), SPAWN.find(), SPAWNP.find());
    let _ = (FEXECVE.find(), EXECVEAT.find());
    let _ = (SYSTEM.find(), POPEN.find(), START_THREAD.find());
    let _ = HOOKED.each_ref().map(Next::find);
}
