use serde_json::json;
use trident_tests::Folder;

use crate::record;

/// B has a tenth more events than A, under another name.
fn runs() -> Folder {
    let folder = Folder::new();
    record(&folder, "a.trident", "a", "before", 0, 1000);
    record(&folder, "b.trident", "a", "after", 60, 1100);
    folder
}

#[test]
fn the_only_jobs_are_compared_whatever_their_names() {
    let first = &runs().json("compare a.trident b.trident")["jobs"][0]["changes"][0];
    assert_eq!([&first["name"], &first["fraction"]], [&json!("events"), &json!(0.1)]);
}

#[test]
fn a_threshold_decides_the_status() {
    let folder = runs();
    for (words, status) in [
        ("a.trident b.trident --fail-above events=5%", 3),
        ("a.trident b.trident --fail-above events=0.1", 0),
        ("a.trident b.trident --fail-below events=0", 0),
        ("b.trident a.trident --fail-below events=0.05", 3),
        ("a.trident b.trident --fail-above ipc=5%", 1),
        ("a.trident b.trident --fail-above events", 2),
    ] {
        folder.run(&format!("compare {words}")).expect_status(status);
    }
    let misspelt = folder.run("compare a.trident b.trident --fail-above evnets=5%");
    assert!(misspelt.expect_status(2).stderr.contains("did you mean \"events\""));
}

#[test]
fn a_scaling_loss_needs_call_stacks_and_two_sizes() {
    let folder = runs();
    for (options, status, cause) in [
        ("--scaling weak", 1, "A has no call paths; record both runs with --stacks"),
        ("--scaling strong --workers 4,4", 2, "two different numbers"),
        ("--scaling strong --workers 0,4", 2, "above zero"),
        ("--workers 1,4", 2, "--scaling"),
    ] {
        let ended = folder.run(&format!("compare a.trident b.trident {options}"));
        assert!(ended.expect_status(status).stderr.contains(cause), "{options}");
    }
}
