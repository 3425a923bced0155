//! The scaling loss of an OpenMP program with a known serial section.

use std::fs;

use serde_json::Value;
use trident_tests::{Folder, require_root, source, trident};

use super::FLAGS;

#[test]
fn a_serial_section_is_ranked_first_whether_the_other_thread_spins_or_sleeps() {
    require_root!();
    let folder = Folder::new();
    folder.build("gcc", "programs/serial.c", &format!("{FLAGS} -fopenmp -o serial"));
    let text = fs::read_to_string(source("programs/serial.c")).unwrap();
    for (threads, policy) in [("1", "passive"), ("2", "passive"), ("2", "active")] {
        let words = format!("--stacks --sample-rate 499 -o {threads}{policy}.trident -- ./serial");
        let variables = [("OMP_NUM_THREADS", threads), ("OMP_WAIT_POLICY", policy)];
        folder.succeed(trident(&words).envs(variables));
    }
    let line = 1 + text.lines().position(|line| line.ends_with("the serial section")).unwrap();
    for policy in ["passive", "active"] {
        let compare = |options: &str| {
            folder.stdout(&format!("compare 1passive.trident 2{policy}.trident {options}"))
        };
        let json: Value = serde_json::from_str(&compare("--scaling strong --format json")).unwrap();
        let scaling = &json["jobs"][0]["scaling"];
        assert!(scaling["workers_a"] == 1 && scaling["workers_b"] == 2, "{scaling}");
        let first = &scaling["places"][0];
        assert!(first["function"] == "prepare" && first["line"] == line, "{scaling}");
        // The other thread idles through the serial section, which is a third of the work.
        let changes = json["jobs"][0]["changes"].as_array().unwrap();
        let work = &changes.iter().find(|change| change["name"] == "cpu_seconds").unwrap()["a"];
        let share = first["excess_seconds"].as_f64().unwrap() / work.as_f64().unwrap();
        assert!((0.2..0.55).contains(&share), "{share}: {scaling}");
        assert_eq!(scaling["idleness"][0]["runtime"], "openmp", "{scaling}");

        let place = format!("loop at serial.c:{line}");
        let table = compare("--scaling strong");
        let row = table.split_once("does not scale\n").unwrap().1.lines().next().unwrap();
        assert!(row.ends_with(&place), "{table}");
        let csv = compare("--scaling strong --format csv");
        assert!(csv.lines().nth(1).unwrap().contains(&format!("prepare;{place},")), "{csv}");
        assert!(compare("").contains("--scaling strong"));
    }
}
