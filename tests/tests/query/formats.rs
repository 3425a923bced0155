//! How results are written.

use std::io::Read;
use std::process::Stdio;

use crate::site::Site;

const SQL: &str = "SELECT '=1+1' AS a, -2 AS a, 'x' || char(27, 10) AS c, NULL AS d, 0.25 AS e";

#[test]
fn text_stays_text_in_every_format() {
    let site = Site::new(1);
    assert_eq!(site.text("--format csv", SQL), "a,a_2,c,d,e\n'=1+1,-2,x\\u{1b}\\n,,0.25\n");
    assert_eq!(
        site.text("--format json", SQL).trim_end(),
        r#"{"a":"=1+1","a_2":-2,"c":"x\u001b\n","d":null,"e":0.25}"#
    );
    let table = [
        r"a     a_2  c          d     e",
        r"----  ---  ---------  -  ----",
        r"=1+1   -2  x\u{1b}\n  -  0.25",
    ];
    assert_eq!(site.text("", SQL).lines().collect::<Vec<_>>(), table);
}

#[test]
fn an_endless_result_streams_and_ends_quietly_with_its_pipe() {
    let site = Site::new(1);
    for format in ["table", "json", "csv"] {
        let mut command = site.command(&format!("query --format {format}"));
        command.arg("WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n");
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]), "{format}");
    }
}
