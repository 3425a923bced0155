//! A server's cores without its uncore, as a virtual machine has them.

use std::{fs, path::Path};

use tempfile::TempDir;

use crate::{rehearse, report, server::Server, servers::SAPPHIRE_RAPIDS};

#[test]
fn missing_bandwidth_names_the_pmu_and_what_it_takes() {
    require_stage!();
    let (server, folder) = (Server { uncore: &[], ..SAPPHIRE_RAPIDS }, TempDir::new().unwrap());
    let live = rehearse(&server, Path::new(""), folder.path(), &[], &["ipc"]);
    report(folder.path(), "--html page.html");
    let page = fs::read_to_string(folder.path().join("page.html")).unwrap();
    for text in [live, report(folder.path(), "--format table"), page] {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(text.contains("no uncore_imc PMU, which takes bare metal"), "{text}");
        assert!(!text.contains("UNC_M_CAS_COUNT.RD was not counted"), "{text}");
    }
}
