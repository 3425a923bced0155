//! Traces as people and spreadsheets save them, and declarations that do not fit their file.

use crate::{CERN, GPU, PRMON, QUEUE, QUEUE_FORMAT, check, import, import_saying};

const FORMAT: &str = "[time]\ncolumn = 'at'\nformat = 'unix'\n[gauges]\nload = {}\nheat = {}\n";

#[test]
fn utf_16_the_old_macs_line_ends_and_a_markdown_fence_change_nothing() {
    let wide = format!("\u{feff}{}", GPU.replace('\n', "\r\n"));
    let wide = wide.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts: [Vec<u8>; 3] =
        [wide, GPU.replace('\n', "\r").into(), format!("```csv\n{GPU}^C\n```\n").into()];
    for text in texts {
        check(&import(text, ""), "sum(value) FROM node_counters WHERE event = 'gpu-power'", 301.0);
    }
}

#[test]
fn a_mark_before_three_digits_means_what_the_rest_of_the_file_shows() {
    let trace = |load, heat| format!("at;load;heat\n1700000000;{load};{heat}\n");
    let cases = [
        ("1.250", "0.5", 1.25),
        ("1.250", "0,5", 1250.0),
        ("1.250", "2.000.000", 1250.0),
        ("1,250", "0,5", 1.25),
        ("1,250", "2,000,000", 1250.0),
        ("1 250", "1", 1250.0),
    ];
    let select = "value FROM job_counters WHERE event = 'load'";
    for (load, heat, expected) in cases {
        check(&import(trace(load, heat), FORMAT), select, expected);
    }
    import_saying(&trace("1.250", "1"), FORMAT, 1, "trace:2: load: the point in \"1.250\"");
    check(&import(trace("1.250", "1"), &format!("decimal = '.'\n{FORMAT}")), select, 1.25);
    import_saying(&PRMON.replace("\t5000", "\t5.000"), "", 1, "decimals or thousands");
    import_saying("at;load\n1.7E+09;1\n1.7E+09;2\n", FORMAT, 1, "lost its last digits");
}

#[test]
fn a_declared_column_that_the_file_lacks_is_named() {
    let (trace, jobs) = ("at,load\n1700000000,1\n", format!("{FORMAT}[entity]\ncolumn = 'job'\n"));
    import_saying(trace, &jobs, 1, "column \"job\", which names the job, is missing");
    import_saying("at,job,load\n1,a,1\n2,,1\n", &jobs, 1, "trace:3: the declared column \"job\"");
    import_saying(&QUEUE.replace("\"job\"", "\"id\""), QUEUE_FORMAT, 1, "is missing");
    import_saying(trace, &format!("{jobs}name = 'one'\n"), 0, "missing or empty: heat");
}

#[test]
fn a_heading_may_be_written_as_words() {
    let folder = import(PRMON.replace("rchar", "Read Bytes"), "");
    check(&folder, "sum(value) FROM job_counters WHERE event = 'read_bytes'", 5000.0);
}

#[test]
fn json_objects_may_be_indented_and_in_a_list() {
    let objects: Vec<serde_json::Value> = QUEUE.lines().map(|line| line.parse().unwrap()).collect();
    let folder = import(serde_json::to_string_pretty(&objects).unwrap(), QUEUE_FORMAT);
    check(&folder, "sum(value) FROM job_counters WHERE event = 'sent'", 8000.0);
}

#[test]
fn cerns_log_is_read_as_a_spreadsheet_saves_it_and_without_a_line_that_is_cut() {
    let counts = "sum(value) FROM node_counters WHERE event = 'UNC_M_CAS_COUNT.RD'";
    let texts = [
        CERN.replace(';', ","),
        CERN.replace("_READ_CNT", " Read Cnt"),
        CERN.replace("%util;", "%util;Remarks").replace(";12;", ";12;checked"),
        CERN.replace([';', ','], "\t"),
        CERN.replace("1.23E+06", "1.230.000").replace("1E+06", "1,000,000"),
    ];
    for text in texts {
        check(&import(text, ""), counts, 2_230_600.0);
    }
    check(&import(CERN.replace("500;", "1.500;"), ""), counts, 2_231_600.0);
    let cut = &CERN[..CERN.find(";4;8;").unwrap() + 3].to_owned();
    for cut in [cut.clone(), format!("{cut}1")] {
        check(&import_saying(&cut, "", 0, "left out line 7"), counts, 1_230_500.0);
    }
}
