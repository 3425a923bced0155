//! Root's outputs in folders that another user can write, as `docs/security.md` describes them.

use std::fs;
use std::ops::Deref;
use std::os::unix::fs::{MetadataExt, chown, lchown, symlink};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, mknodat};
use trident_tests::{
    Folder, Process, Sampled, Synthetic, require_root, set_mode, skip, succeed, trident,
};

use crate::confined;

const OTHER_USER: u32 = 61234;
/// No process runs as this user.
const NO_USER: u32 = 65535;

/// Three folders. `ours` is root's and holds the file `precious`, `theirs` is the other user's, and
/// `all` has the mode of `/tmp`. Beside them is `perf.txt`, for imports.
struct Folders(Folder);

impl Folders {
    fn new() -> Self {
        let folders = Self(Folder::new());
        for (name, mode) in [("", 0o755), ("ours", 0o755), ("theirs", 0o755), ("all", 0o1777)] {
            fs::create_dir_all(folders.path(name)).unwrap();
            set_mode(folders.path(name), mode);
        }
        chown(folders.path("theirs"), Some(OTHER_USER), Some(OTHER_USER)).unwrap();
        folders.write("ours/precious", "root's");
        folders.write("perf.txt", "1.000000000,6,,cycles,10,100.00,,\n");
        folders
    }

    fn link(&self, name: &str, target: &str) {
        symlink(self.path(target), self.path(name)).unwrap();
        lchown(self.path(name), Some(OTHER_USER), None).unwrap();
    }

    #[track_caller]
    fn refuses(&self, words: &str, why: &str) {
        self.run(words).expect_error(1, why);
        self.assert_ours_untouched();
    }

    #[track_caller]
    fn assert_ours_untouched(&self) {
        assert_eq!(fs::read_to_string(self.path("ours/precious")).unwrap(), "root's");
        assert_eq!(fs::read_dir(self.path("ours")).unwrap().count(), 1);
    }
}

impl Deref for Folders {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.0
    }
}

fn owner(path: &Path) -> u32 {
    path.metadata().unwrap().uid()
}

#[test]
fn no_output_of_a_run_follows_another_users_link() {
    require_root!();
    let folders = Folders::new();
    folders.link("theirs/file", "ours/precious");
    folders.link("theirs/folder", "ours");
    // Root's own link is followed, but only until it reaches the other user's.
    symlink("theirs/folder", folders.path("own")).unwrap();
    for words in [
        "--log theirs/file -- true",
        "--summary theirs/folder/precious -- true",
        "--log own/new -- true",
        "--force -o theirs/folder/precious -- true",
        "--output-dir theirs/folder/new -- true",
        "--summary-dir theirs/folder -- true",
        "pause --control-dir theirs/folder/new",
    ] {
        folders.refuses(words, "is a link of user 61234's");
    }
}

#[test]
fn no_page_export_or_import_follows_another_users_link() {
    require_root!();
    let (folders, recording) = (Folders::new(), Synthetic::new(&[Sampled::ran("main", 5)]));
    fs::copy(recording.path("out.trident"), folders.path("run.trident")).unwrap();
    folders.link("theirs/file", "ours/precious");
    folders.link("theirs/folder", "ours");
    folders.link("theirs/recording", "run.trident");
    for words in [
        "import perf.txt --append -o theirs/recording",
        "report run.trident --html theirs/file",
        "export run.trident --to folded -o theirs/file",
        "export run.trident --to parquet -o theirs/folder/new",
        "import perf.txt -o theirs/folder/new.trident",
        "report theirs/recording",
    ] {
        folders.refuses(words, "is a link of user 61234's");
    }
}

#[test]
fn under_sudo_the_callers_links_lead_only_where_they_can_write() {
    require_root!();
    let folders = Folders::new();
    folders.link("theirs/file", "ours/precious");
    folders.link("theirs/folder", "ours");
    folders.link("theirs/open", "all");
    let under_sudo = |words| {
        let ids = ["SUDO_UID", "SUDO_GID"].map(|name| (name, OTHER_USER.to_string()));
        Process::run(trident(words).current_dir(&folders.0).envs(ids))
    };
    for words in [
        "--log theirs/file -- true",
        "--log theirs/folder/new -- true",
        "--force -o theirs/folder/precious -- true",
    ] {
        under_sudo(words).expect_error(1, "is a link of user 61234's");
        folders.assert_ours_untouched();
    }
    under_sudo("-o theirs/open/run.trident -- true").expect_status(0);
    assert_eq!(owner(&folders.path("all/run.trident")), OTHER_USER);
    // Stdout is root's, and the caller could not open it again.
    let ended = under_sudo("--format json --log /dev/stdout -- true").expect_status(0);
    assert!(ended.stdout.contains(r#""type":"summary""#));
}

#[test]
fn a_hard_link_a_pipe_or_a_file_that_another_user_left_is_refused() {
    require_root!();
    let folders = Folders::new();
    fs::hard_link(folders.path("ours/precious"), folders.path("theirs/hard")).unwrap();
    folders.refuses("--log theirs/hard -- true", "has another name");
    for (name, kind) in [("theirs/pipe", FileType::Fifo), ("all/file", FileType::RegularFile)] {
        mknodat(CWD, folders.path(name), kind, Mode::RWXU, 0).unwrap();
        chown(folders.path(name), Some(OTHER_USER), None).unwrap();
        folders.refuses(&format!("--summary {name} -- true"), "belongs to user 61234");
    }
}

#[test]
fn roots_own_links_and_the_standard_output_are_written() {
    require_root!();
    let folders = Folders::new();
    symlink("../theirs/summary", folders.path("all/own")).unwrap();
    let ended = folders.run("--format json --log /dev/stdout --summary all/own -- true");
    assert!(ended.expect_status(0).stdout.contains(r#""type":"summary""#));
    assert!(fs::read_to_string(folders.path("theirs/summary")).unwrap().contains("cpu_seconds"));
}

#[test]
fn a_recording_among_other_users_is_written_without_roots_rights() {
    require_root!();
    let folders = Folders::new();
    folders.write("all/run.trident", "root's earlier one");
    folders.run("--force -o all/run.trident --output-dir theirs/days -- true").expect_status(0);
    assert_eq!(owner(&folders.path("all/run.trident")), NO_USER);
    let day = fs::read_dir(folders.path("theirs/days")).unwrap().next().unwrap().unwrap();
    assert_eq!(owner(&day.path()), OTHER_USER);
    folders.run("report all/run.trident").expect_status(0);

    // The other user could swap this folder for another at any time.
    fs::create_dir(folders.path("theirs/roots")).unwrap();
    folders.refuses("--output-dir theirs/roots -- true", "others than root may write");
    folders.refuses("pause --control-dir theirs/roots", "others than root may write");
}

#[test]
fn root_leaves_a_journal_in_another_users_folder_alone() {
    require_root!();
    let folders = Folders::new();
    folders.run("import perf.txt -o run.trident").expect_status(0);
    for (folder, stays) in [("theirs", true), ("ours", false)] {
        let journal = folders.path(folder).join("run.trident-journal");
        fs::copy(folders.path("run.trident"), folders.path(folder).join("run.trident")).unwrap();
        // SQLite takes any journal that does not start with a zero for one left by a crash.
        fs::write(&journal, [1; 512]).unwrap();
        folders.run(&format!("report {folder}/run.trident")).expect_status(0);
        assert_eq!(journal.exists(), stays, "{folder}");
    }
}

/// Runs a command that must succeed. Returns its system calls that name a file or change its
/// rights.
fn calls(folders: &Folders, words: &str) -> String {
    let strace = ["strace", "--follow-forks", "--quiet=all", "--trace=%file,setfsuid"];
    let mut traced = confined::under(&strace, &trident(words));
    Process::run(traced.current_dir(&folders.0)).expect_status(0).stderr
}

/// The other user could redirect such a path, by swapping a folder at the right moment.
#[test]
fn root_opens_makes_and_removes_nothing_by_a_path_through_another_users_folder() {
    require_root!();
    let folders = Folders::new();
    for words in [
        "import perf.txt -o theirs/run.trident",
        "import perf.txt --force -o theirs/run.trident",
        "import perf.txt --host other --append -o theirs/run.trident",
        "report theirs/run.trident",
        "export theirs/run.trident --to parquet -o theirs/fleet",
    ] {
        let (mut is_root, mut seen) = (true, false);
        for call in calls(&folders, words).lines() {
            if call.contains("setfsuid(") && !call.contains("(-1") {
                is_root = call.contains("setfsuid(0");
            }
            let acts = ["open", "mkdir", "rename", "link"].iter().any(|name| call.contains(name));
            let only_looks = call.contains("readlink") || call.contains("O_PATH");
            let is_theirs = call.contains("theirs/");
            seen |= is_theirs;
            assert!(!(is_root && is_theirs && acts && !only_looks), "{words}: {call}");
        }
        assert!(seen, "{words}");
    }
    assert_eq!(
        ["theirs/run.trident", "theirs/fleet"].map(|at| owner(&folders.path(at))),
        [OTHER_USER; 2]
    );
}

#[test]
fn root_imports_and_reads_among_other_users_whatever_they_leave_beside_the_recording() {
    require_root!();
    let folders = Folders::new();
    folders.write("all/run.trident", "root's earlier one");
    folders.run("import perf.txt --force -o all/run.trident").expect_status(0);
    folders.run("import perf.txt --host other --append -o all/run.trident").expect_status(0);
    folders.write("bad.txt", "no counts");
    folders.run("import bad.txt -o all/bad.trident").expect_status(1);
    assert_eq!(fs::read_dir(folders.path("all")).unwrap().count(), 1, "a draft is left");

    folders.write("all/run.trident-wal", [1; 512]);
    fs::hard_link(folders.path("ours/precious"), folders.path("all/run.trident-shm")).unwrap();
    let mut query = folders.trident("query all/run.trident --format csv");
    assert_eq!(succeed(query.arg("SELECT count(*) AS n FROM runs")), "n\n2\n");
    folders.assert_ours_untouched();
}

#[test]
fn roots_copy_of_a_recording_waits_for_a_writer_and_is_rolled_back_after_a_crash() {
    require_root!();
    let folders = Folders::new();
    folders.run("import perf.txt -o theirs/run.trident").expect_status(0);
    let jobs = |name: &str| {
        let mut query = trident("query --format csv");
        Process::spawn(query.arg(folders.path(name)).arg("SELECT count(*) AS n FROM jobs"))
    };
    // The transaction is too large for the cache, so the file itself changes.
    let writer = rusqlite::Connection::open(folders.path("theirs/run.trident")).unwrap();
    let change = "PRAGMA cache_size = 1; PRAGMA foreign_keys = OFF; BEGIN; DELETE FROM stored_jobs;
                  INSERT INTO stored_notes VALUES (1, '', hex(zeroblob(500000)))";
    writer.execute_batch(change).unwrap();
    // Another process makes the copy, as closing the file in this one would drop the lock.
    let copy = "cp run.trident crashed && cp run.trident-journal crashed-journal";
    let mut shell = std::process::Command::new("sh");
    succeed(shell.args(["-c", copy]).current_dir(folders.path("theirs")));
    assert_eq!(jobs("theirs/crashed").wait().expect_status(0).stdout, "n\n1\n");

    let reader = jobs("theirs/run.trident");
    reader.wait_for("its wait for the lock", || {
        let sleeps_in = fs::read_to_string(format!("/proc/{}/syscall", reader.pid()));
        sleeps_in.is_ok_and(|call| call.starts_with(&format!("{} ", libc::SYS_clock_nanosleep)))
    });
    writer.execute_batch("COMMIT").unwrap();
    assert_eq!(reader.wait().expect_status(0).stdout, "n\n0\n");
}

#[test]
fn a_folder_that_an_access_control_list_opens_to_another_user_is_exposed() {
    require_root!();
    let folders = Folders::new();
    // This does `setfacl -m u:OTHER_USER:RIGHTS,m::rwx`. The tags are for owner, user, group, mask
    // and others.
    let allow_other_user = |rights: u16| {
        let entries = [(1, 7), (2, rights), (4, 5), (0x10, 7), (0x20, 5)];
        let mut list = 2_u32.to_le_bytes().to_vec();
        for (tag, rights) in entries {
            list.extend([tag, rights].map(u16::to_le_bytes).concat());
            list.extend(if tag == 2 { OTHER_USER } else { u32::MAX }.to_le_bytes());
        }
        let flags = rustix::fs::XattrFlags::empty();
        rustix::fs::setxattr(folders.path("listed"), "system.posix_acl_access", &list, flags)
    };
    fs::create_dir(folders.path("listed")).unwrap();
    if let Err(error) = allow_other_user(5) {
        skip!("TMPDIR takes no access control list: {error}");
    }
    folders.run("-o listed/first -- true").expect_status(0);
    allow_other_user(7).unwrap();
    folders.refuses("-o listed/second -- true", "others than root may write");
    folders.refuses("pause --control-dir listed", "others than root may write");
}

#[test]
fn the_way_to_the_summaries_is_open_to_their_owners_whatever_the_umask() {
    require_root!();
    let folders = Folders::new();
    let run = trident("--all -d 10ms --summary-dir all/a/b");
    let mut run = confined::under(&["sh", "-c", r#"umask 77 && exec "$@""#, "sh"], &run);
    succeed(run.current_dir(&folders.0));
    let others = |name| folders.path(name).metadata().unwrap().mode() & 0o7;
    assert_eq!(["all/a", "all/a/b"].map(others), [5, 5]);
}

#[test]
fn with_the_ids_of_a_set_user_id_copy_it_runs_nothing() {
    require_root!();
    let mut run = confined::under(&["setpriv", "--ruid=65534"], &trident("-- echo ran"));
    let ended = Process::run(&mut run).expect_status(1);
    assert!(ended.stdout.is_empty() && ended.stderr.contains("set-user-id"), "{}", ended.stderr);
}

#[test]
fn a_summary_that_its_owner_has_blown_up_is_not_read() {
    require_root!();
    let folders = Folders::new();
    let user_dir = folders.path("all").join(OTHER_USER.to_string());
    fs::create_dir(&user_dir).unwrap();
    chown(&user_dir, Some(OTHER_USER), None).unwrap();
    let summary = fs::File::create(user_dir.join("7.node.20260101T000000Z.json")).unwrap();
    summary.set_len(65 << 20).unwrap();
    folders.refuses("report --job 7 --summary-dir all --format json", "too large");
}
