//! Files that cannot be read, and who can read the recording.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use trident_tests::{Folder, set_mode, trident};

use crate::Imported;

#[test]
fn a_bad_file_is_refused_with_its_cause_and_leaves_nothing() {
    let title = "Performance counter stats for 'a':\n";
    for (text, cause) in [
        (String::new(), "node7.txt is empty"),
        ("name,age\n3 apples\n".to_owned(), "holds no counts"),
        ("\u{1f}\0\0".to_owned(), "not UTF-8 text"),
        ("x".repeat(2 << 20), "longer than 1 MiB"),
        (format!("{title}12x4 cycles\n"), "node7.txt:2: cannot read"),
        (format!("{title}1.234 msec task-clock\n"), "ambiguous"),
        (format!("{title}99999999999999999999 cycles\n"), "too large"),
        ("5,,cs,9,100.00,,\n6,,cyc".to_owned(), "node7.txt:2: the file seems cut short"),
        (format!("{title} foo bar\n 1.0 2.0\n"), "--metric-only or --topdown"),
        (
            format!("{title} retiring   bad speculation   backend bound\n 1.0% 2.0%\n"),
            "cannot be matched",
        ),
        (format!("{title} %  tma_retiring %  tma_retiring\n 1.0 2.0\n"), "which kind of core"),
        ("{}\n{\"metric-value\" : \"1\"}{\"metric-value\" : \"2\"}\n".to_owned(), "--metric-only"),
        (
            "1 2 1 0.5 0.49 1800.5\n1 2 1 1.0 0.5 1799.5\n".to_owned(),
            "a timeline of likwid-perfctr",
        ),
        ("n/a,,cycles,9,100.00,,\n5,,cs,9,100.00,,\n".to_owned(), "\"n/a\" is no count"),
        ("5.00,sec,task-clock,9,100.00,,\n".to_owned(), "sec is no unit"),
        ("# Samples: 4K of event 'cycles'\n".to_owned(), "perf report"),
        ("5,,cs,9,49.99,,\n3.14E+12,,cycles,9,49.99,,\n".to_owned(), "a spreadsheet has rounded"),
        (r#"{"counter-value" : "5.0", "unit" : "", "event" : "cs""#.to_owned(), "closing brace"),
    ] {
        let imported = Imported::text(text, "");
        imported.ended.expect_error(1, cause);
        assert_eq!(imported.folder.dir().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn a_run_is_not_stored_twice_but_another_of_the_same_second_is() {
    let run = |count| format!("# started on Mon Mar  2 10:00:00 2026\n{count},,cs,9,100.00,,\n");
    let imported = Imported::text(run(5), "");
    let append = |count, files: &str| {
        imported.folder.write("node7.txt", run(count));
        imported.folder.run(&format!("import --append -o out.trident {files}"))
    };
    for (count, files) in [(5, "node7.txt"), (6, "node7.txt node7.txt")] {
        append(count, files).expect_error(1, "node7.txt would be counted twice");
        assert_eq!(imported.total("cs"), 5);
    }
    append(6, "node7.txt").expect_status(0);
    append(6, "node7.txt --host node8").expect_status(0);
    assert_eq!(imported.total("cs"), 17);
}

#[test]
fn a_private_file_on_stdin_makes_a_private_recording() {
    let folder = Folder::new();
    let mode = |name: &str| folder.path(name).metadata().unwrap().permissions().mode();
    let import = |count: u32, source: u32, options: &str| {
        let path = folder.path("counts");
        fs::write(&path, format!("{count},,cs,9,100.00,,\n")).unwrap();
        set_mode(&path, source);
        let mut command = trident(&format!("import - {options}"));
        let ended = command.current_dir(&folder).stdin(File::open(path).unwrap()).output().unwrap();
        assert!(ended.status.success(), "{ended:?}");
    };
    import(1, 0o600, "-o private.trident");
    assert_eq!(mode("private.trident") & 0o777, 0o600);

    folder.write("by-umask", "");
    import(2, 0o644, "-o open.trident");
    assert_eq!(mode("open.trident") & 0o044, mode("by-umask") & 0o044);
    import(3, 0o600, "-o open.trident --append");
    assert_eq!(mode("open.trident") & 0o004, 0);
}
