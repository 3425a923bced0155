//! Programs that inherit the wrapper but are not ranks must print and exit as they do without it.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use rustix::process::Signal;
use trident_tests::{Process, require_root, skip, succeed, wait_until};

use super::Fixture;
use crate::confined;

/// Runs each script without a collector and then under one, and compares the output.
///
/// Each script comes with some text that it must print, to show that it does what it is meant to.
#[track_caller]
fn unchanged(fixture: &Fixture, cases: &[(&str, &str)]) {
    let mut all = String::new();
    for (index, (script, _)) in cases.iter().enumerate() {
        fixture.write(&format!("case.{index}"), script);
        writeln!(all, "(set +e; sh case.{index}; echo status $?) >printed.{index} 2>&1").unwrap();
    }
    let printed = || -> Vec<_> {
        let read = |index| fs::read(fixture.path(&format!("printed.{index}"))).unwrap();
        (0..cases.len()).map(|index| String::from_utf8_lossy(&read(index)).into_owned()).collect()
    };
    // The unwatched run has the same script and variables.
    let mut watched = fixture.launcher("", &all);
    let script = watched.get_args().last().unwrap().to_str().unwrap();
    let mut unwatched = confined::under(&["sh", "-ec", script], &watched);
    succeed(unwatched.current_dir(fixture.dir()));
    let expected = printed();
    succeed(&mut watched);

    let mut wrong = Vec::new();
    for (((script, sign), expected), found) in cases.iter().zip(expected).zip(printed()) {
        assert!(expected.contains(sign), "unwatched, `{script}` printed: {expected}");
        if found != expected {
            let only = |text: &str, other: &str| -> Vec<String> {
                let lines = text.lines().filter(|line| !other.lines().any(|same| same == *line));
                lines.map(str::to_owned).collect()
            };
            let (gained, lost) = (only(&found, &expected), only(&expected, &found));
            wrong.push(format!("`{script}` gained {gained:?} and lost {lost:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn shells_and_tools_see_no_trace_of_it() {
    let fixture = Fixture::new();
    fixture.build("gcc -shared -fPIC", "plugin.c", "-o own.so");
    let cases = [
        ("env", "PATH="),
        ("export -p; exit 5", "status 5"),
        ("bash -c 'export -p; env; (env); echo $(env) | cat'", "declare -x"),
        ("env -i A=1 env", "A=1"),
        ("LD_PRELOAD= env", "LD_PRELOAD=\n"),
        ("LD_PRELOAD=./own.so sh -c 'env; grep -c own.so /proc/self/maps'", "=./own.so\n"),
        ("LD_PRELOAD='./own.so libm.so.6' bash -c 'env; env'", "libm.so.6\n"),
        ("ldd /bin/sh | sed 's/(0x.*//'", "libc.so.6"),
        ("ls /proc/self/fd", "0\n1\n"),
        ("grep -E '^(SigBlk|SigCgt|Threads|NoNewPrivs)' /proc/self/status", "Threads:\t1"),
        ("env ./missing; env PATH=/bin no-such-program", "status 127"),
        ("echo 'echo a script' >bare; chmod +x bare; env ./bare", "a script"),
        ("seq 20000 | xargs sh -c 'echo $#' sh", "status 0"),
        (r#"awk 'BEGIN { print system("env; exit 4"); "env" | getline; print }'"#, "\n4\n"),
    ];
    unchanged(&fixture, &cases);
}

#[test]
fn static_musl_and_sanitized_programs_run_as_before_and_so_do_their_children() {
    let fixture = Fixture::new();
    for (compiler, name) in [
        ("gcc -static", "static"),
        ("musl-gcc", "musl"),
        ("gcc -fsanitize=address", "address"),
        ("gcc -fsanitize=thread", "thread"),
        ("gcc -fsanitize=undefined", "undefined"),
    ] {
        fixture.build(compiler, "bystanders/parent.c", &format!("-o {name}"));
    }
    // Some kernels randomise addresses beyond what these sanitizers allow for.
    let cases = [
        ("./static env", "PATH="),
        ("./static 'exec ./musl ./static'", "the shell gave 768"),
        ("./musl env", "PATH="),
        ("setarch -R ./address env", "PATH="),
        ("setarch -R ./static ./address", "the shell gave 768"),
        ("setarch -R ./thread env", "PATH="),
        ("./undefined env", "PATH="),
    ];
    unchanged(&fixture, &cases);
}

#[test]
#[cfg(target_arch = "x86_64")] // Few arm64 servers run 32-bit code.
fn a_32_bit_program_runs_as_before() {
    let fixture = Fixture::new();
    fixture.build("gcc -m32 -nostdlib", "bystanders/narrow.c", "/lib32/libc.so.6 -o narrow");
    fixture.build("gcc -static", "bystanders/parent.c", "-o static");
    unchanged(&fixture, &[("./narrow", "32 bits"), ("./static 'exec ./narrow'", "32 bits")]);
}

#[test]
fn a_program_with_an_older_glibc_runs_as_before() {
    let Ok(old) = env::var("TRIDENT_DEBIAN_11") else {
        skip!("TRIDENT_DEBIAN_11 is not set; run `cargo xtask test`");
    };
    let libraries = format!("{old}/lib/{}-linux-gnu", env::consts::ARCH);
    let dash = format!("{libraries}/ld-2.31.so --library-path {libraries} {old}/bin/dash");
    let script = format!("{dash} -c 'grep -o libc-2.31.so /proc/$$/maps; export -p; env; exit 5'");
    unchanged(&Fixture::new(), &[(&script, "libc-2.31.so")]);
}

#[test]
fn a_program_that_cannot_see_the_wrappers_file_runs_as_before() {
    require_root!();
    let fixture = Fixture::new();
    fixture
        .run_unwatched(r"mkdir root; cp --parents /bin/sh $(ldd /bin/sh | grep -o '/[^ ]*') root");
    let hide = "for shared in /tmp /var/tmp /dev/shm; do mount -t tmpfs none $shared; done";
    let cases = [
        ("/usr/sbin/chroot root /bin/sh -c 'export -p; /bin/sh -c \"echo inside\"'", "inside"),
        (&*format!("unshare --mount sh -ec '{hide}; env; ls -A /tmp'"), "status 0"),
    ];
    unchanged(&fixture, &cases);
}

#[test]
fn a_program_that_would_use_mpi_if_it_were_there_finds_none() {
    let fixture = Fixture::new();
    fixture.build("gcc", "bystanders/optional.c", "-o optional");
    let bound_at_once = "-Wl,-z,now -fno-plt -o optional.now";
    fixture.build("gcc -O2", "bystanders/optional.c", bound_at_once);
    let cases = ["./optional weak", "./optional.now weak", "./optional dlsym"];
    unchanged(&fixture, &cases.map(|script| (script, "no MPI")));
}

/// A job of two ranks that prints nothing.
const QUIET_JOB: &str = "./launch mpich shm 2 ./steps init ring=10";

#[test]
fn ranks_on_a_node_without_a_collector_run_as_before() {
    let fixture = Fixture::with("mpich", "steps");
    // A launcher sends its variables to other nodes, where the wrapper's file is not.
    fixture.measure("", "export -p >from-dash; bash -c 'export -p' >from-bash");
    let ended = fixture.run_unwatched(&format!(
        "env -i sh -ec '. ./from-dash; {QUIET_JOB}'; env -i bash -ec '. ./from-bash; {QUIET_JOB}'
         {}; {QUIET_JOB}",
        fixture.site_wrapper()
    ));
    assert_eq!(ended.stdout + &ended.stderr, "");
}

/// A shell command that writes the path of the wrapper that the shell has loaded.
const NOTE_THE_WRAPPER: &str = "grep -m1 -o '/.*libtrident-mpi.*' /proc/$$/maps >wrapper";

/// The wrapper's outermost folder, which lies in the temporary one.
fn wrappers_folder(fixture: &Fixture) -> PathBuf {
    let wrapper = fixture.read("wrapper");
    let temporary = env::temp_dir().canonicalize().unwrap();
    let folder = Path::new(&wrapper).ancestors().find(|dir| dir.parent() == Some(&temporary));
    folder.unwrap_or_else(|| panic!("{wrapper} is not temporary")).to_owned()
}

#[test]
fn nothing_is_left_in_the_temporary_folder() {
    let fixture = Fixture::new();
    for end in ["true", "exit 3", "kill -KILL $$", "kill -TERM $PPID"] {
        fixture.attempt("", &format!("{NOTE_THE_WRAPPER}; {end}"));
        assert!(!wrappers_folder(&fixture).exists(), "after `{end}`");
    }
}

#[test]
fn after_kill_9_of_the_collector_the_job_starts_more_programs_and_the_next_run_clears_up() {
    let fixture = Fixture::with("mpich", "steps");
    // The job runs in the background, so that it survives even if the collector's death kills the
    // command.
    let script = format!(
        "{NOTE_THE_WRAPPER}
         (./launch mpich shm 2 ./steps init hold ring=10; {QUIET_JOB}; echo first
          until [ -e cleared ]; do sleep 0.05; done; {QUIET_JOB}; echo second) >printed 2>&1 &
         wait"
    );
    let collector = Process::spawn(&mut fixture.launcher("", &script));
    fixture.held(&collector, 2);
    collector.signal(Signal::KILL);
    collector.wait();
    let printed = || fixture.read("printed");
    fixture.release();
    wait_until("the first line", || printed().contains('\n'));
    assert_eq!(printed(), "first\n");

    fixture.measure("", "true");
    assert!(!wrappers_folder(&fixture).exists());
    fixture.write("cleared", "");
    wait_until("the second line", || printed().lines().count() > 1);
    assert_eq!(printed(), "first\nsecond\n");
}
