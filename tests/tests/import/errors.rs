//! Files that cannot be read.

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
        (r#"{"counter-value" : "5.0", "unit" : "", "event" : "cs""#.to_owned(), "closing brace"),
    ] {
        let imported = Imported::text(text, "");
        let stderr = imported.ended.expect_status(1).stderr;
        assert!(stderr.contains(cause), "{cause}: {stderr}");
        assert_eq!(imported.folder.path().read_dir().unwrap().count(), 0);
    }
}
