//! Where `report --job` looks for summaries when it is given no file.

use trident_tests::{Folder, Process, trident};

#[test]
fn the_folder_of_summaries_may_be_spelt_as_the_collector_takes_it() {
    let folder = Folder::new();
    let error = |text: &str, status| {
        folder.write("c.toml", text);
        let mut report = trident("report --job 7 --config c.toml");
        Process::run(report.current_dir(&folder)).expect_status(status).stderr
    };
    for key in ["summary-dir", "summary_dir", "Summary_Dir", "--summary-dir"] {
        let stderr = error(&format!("\u{feff}jobs = true\r{key} = 'elsewhere'\r"), 1);
        assert!(stderr.contains("no summary of the job \"7\" in elsewhere"), "{stderr}");
    }
    let stderr = error("summary-dir = 'a'\nsummary_dir = 'b'", 2);
    assert!(stderr.contains("c.toml, line 2: summary-dir is set twice"), "{stderr}");
}
