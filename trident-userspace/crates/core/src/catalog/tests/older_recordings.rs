//! Recordings hold the events that their release collected, which need not be today's.

use crate::catalog::Catalog;
use crate::formula::Inputs;

/// The metric over one second, from the counts of the events that match each shell pattern.
fn value(model: &str, metric: &str, counts: &[(&str, f64)]) -> Option<f64> {
    let catalog = Catalog::builtin();
    let table = catalog.table(Some(model));
    let event = |id| {
        let matches = |pattern| glob::Pattern::new(pattern).unwrap().matches(table.name(id));
        Some(counts.iter().find(|(pattern, _)| matches(pattern))?.1)
    };
    let inputs = Inputs { constant: &|_| Some(1.0), event: &event };
    Some(table.metric(metric).unwrap().formula.evaluate(inputs).ok()?.value)
}

#[test]
fn pcie_counted_in_parts_gives_what_it_gives_counted_at_once() {
    for metric in ["pcie_read_bytes_per_second", "pcie_write_bytes_per_second"] {
        assert_eq!(value("skylakex", metric, &[("*.PART?", 25.0)]), Some(400.0));
        assert_eq!(value("skylakex", metric, &[("*.ALL_PARTS", 100.0)]), Some(400.0));
        let apart = [("local_socket_*", 3.0), ("remote_socket_*", 1.0)];
        assert_eq!(value("amdzen4", metric, &apart), Some(1024.0));
        assert_eq!(value("amdzen4", metric, &[("local_or_remote_*", 4.0)]), Some(1024.0));
    }
}

#[test]
fn a_channels_clock_may_come_from_either_kind_of_counter() {
    for clock in ["UNC_M_CLOCKTICKS", "UNC_M_CLOCKTICKS_F"] {
        // DDR5-4800 carries 38.4 GB/s, or 6e8 lines.
        let counts = [("UNC_M_CAS_COUNT.??", 1.5e8), (clock, 2.4e9)];
        assert_eq!(value("sapphirerapids", "memory_utilization", &counts), Some(0.5));
    }
}

#[test]
fn skylake_sp_counts_of_8_flops_under_intels_wrong_mask_give_no_metric() {
    let others = [
        ("*.SCALAR", 1.0),
        ("*.128B_PACKED_DOUBLE", 1.0),
        ("*.4_FLOPS", 1.0),
        ("*.512B_PACKED_SINGLE", 1.0),
    ];
    let with = |event| [&others[..], &[(event, 10.0)]].concat();
    for model in ["skylakex", "cascadelakex"] {
        assert_eq!(value(model, "flops_per_second", &with("*.8_FLOPS")), None);
        assert_eq!(value(model, "vector_share", &with("*.8_FLOPS")), None);
        let todays = with("*.256B_SINGLE_512B_DOUBLE");
        assert_eq!(value(model, "flops_per_second", &todays), Some(103.0));
    }
    assert_eq!(value("icelakex", "flops_per_second", &with("*.8_FLOPS")), Some(103.0));
}
