use std::fs;
use std::path::PathBuf;

use super::{translate, *};
use crate::catalog::{BUILTIN, LEVEL_1_REQUIRED, Table, file, parse_terms};
use crate::formula::{self, Formula, Inputs, Missing, Name};
use crate::testing::reference;

const SAPPHIRE_RAPIDS: &str = "GenuineIntel-6-8F-8";

fn folder() -> Option<PathBuf> {
    reference("vendor/intel/mapfile.csv")?;
    Some(PathBuf::from(std::env::var_os("TRIDENT_REFERENCE")?).join("vendor/intel"))
}

/// A catalog without the tables that list `cpu_ids`, so that no CPU has a built-in table.
fn without_models() -> Catalog {
    Catalog::of(BUILTIN.iter().copied().filter(|(_, text)| file::cpu_ids(text).is_empty()))
}

/// A metric's value without SMT, if only the events of `counts` were counted.
fn value<'a>(table: &'a Table, name: &str, counts: &[(&str, f64)]) -> Result<f64, Missing<'a>> {
    let event = |id| Some(counts.iter().find(|(name, _)| table.id(name) == Some(id))?.1);
    let constant = |name: &str| table.constant(name, &crate::model::Host::default());
    let formula = &table.metric(name).expect(name).formula;
    Ok(formula.evaluate(Inputs { constant: &constant, event: &event })?.value)
}

#[test]
fn pythons_conditions_and_precedence_keep_their_meaning() {
    // The values are Python's, with a = 6, b = 3 and smt_on = 0.
    for (python, percent) in [
        ("100 * ( a / ( ( 4 ) * ( ( a / 2 ) if smt_on else ( b ) ) ) )", 50.0),
        ("100 * a - ( b - 1 )", 598.0),
        ("a / ( b / 2 ) if a > b else 1", 4.0),
        ("1 if a < b else 2 if a > = 6 else 3", 2.0),
        ("1 if a <= 5 else max( 0 , min( a , b ) )", 3.0),
    ] {
        let mut name =
            |name: &str| Ok(if name == "smt_on" { "0".into() } else { format!("'{name}'") });
        let ours = translate::fraction(translate::tokens(python).unwrap(), &mut name).unwrap();
        let mut bind =
            |name: Name| Ok(Formula::Number(if name == Name::Quoted("a") { 6.0 } else { 3.0 }));
        let formula = formula::parse(&ours, &mut bind).unwrap();
        let value =
            formula.evaluate(Inputs { constant: &|_| None, event: &|_| None }).unwrap().value;
        assert!((100.0 * value - percent).abs() < 1e-9, "{python} became {ours}");
    }
}

#[test]
fn a_cpu_hidden_from_our_tables_gets_the_same_level_1() {
    let Some(folder) = folder() else { return };
    let counts = [
        ("cycles", 1000.0),
        ("TOPDOWN.SLOTS_P", 6000.0),
        ("IDQ_BUBBLES.CORE", 900.0),
        ("IDQ_UOPS_NOT_DELIVERED.CORE", 900.0),
        ("INT_MISC.UOP_DROPPING", 60.0),
        ("TOPDOWN.BACKEND_BOUND_SLOTS", 2400.0),
        ("UOPS_RETIRED.SLOTS", 2100.0),
        ("UOPS_RETIRED.RETIRE_SLOTS", 1500.0),
        ("UOPS_ISSUED.ANY", 1700.0),
        ("INT_MISC.RECOVERY_CYCLES", 30.0),
    ];
    let ours = Catalog::builtin();
    for cpu_id in [SAPPHIRE_RAPIDS, "GenuineIntel-6-55-4"] {
        let theirs = without_models().with_perfmon(&folder, Some(cpu_id)).unwrap();
        assert!(theirs.identify(cpu_id).unwrap().starts_with("perfmon-"));
        for name in LEVEL_1_REQUIRED {
            let [a, b] = [&ours, &theirs]
                .map(|all| value(all.table(all.identify(cpu_id)), name, &counts).unwrap());
            assert!(a > 0.0 && (a - b).abs() < 1e-12, "{cpu_id} {name}: {a} and {b}");
        }
    }
}

#[test]
fn a_cpu_with_a_table_gains_deeper_levels_and_events() {
    let Some(folder) = folder() else { return };
    let catalog = Catalog::builtin().with_perfmon(&folder, Some(SAPPHIRE_RAPIDS)).unwrap();
    let table = catalog.table(Some("sapphirerapids"));
    let counts = [("cycles", 1000.0), ("ICACHE_TAG.STALLS", 50.0)];
    assert_eq!(value(table, "tma_itlb_misses", &counts), Ok(0.05));
    let collects = |name: &str| table.collect.iter().any(|entry| entry == name);
    assert!(collects("retiring") && collects("tma_l1_bound") && !collects("tma_dtlb_load"));
    let parents = ["tma_itlb_misses", "tma_l1_bound", "tma_dtlb_load"]
        .map(|name| table.metric(name).unwrap().parent.as_deref().unwrap());
    assert_eq!(parents, ["fetch_latency", "memory_bound", "tma_l1_bound"]);
    let Err(Missing::NotMeasured(why)) = value(table, "tma_l3_hit_latency", &[]) else { panic!() };
    assert!(why.contains("clock"), "{why}");
    // The expected encoding comes from perf's table for this CPU.
    let perfs = parse_terms("event=0x2a,umask=0x1,offcore_rsp=0x3FBFC00001").unwrap();
    assert_eq!(table.event("ocr.demand_data_rd.l3_miss").unwrap().terms, perfs);
}

#[test]
fn every_published_formula_is_understood_and_each_kind_of_core_has_its_events() {
    let Some(folder) = folder() else { return };
    for catalog in [Catalog::builtin(), without_models()] {
        let catalog = catalog.with_perfmon(&folder, None).unwrap();
        let layers = catalog.sources.iter().filter_map(|source| source.layer.as_ref());
        let metrics: Vec<_> = layers.flat_map(|layer| &layer.metrics).collect();
        assert!(metrics.len() > 900, "{}", metrics.len());
        for (name, metric) in metrics {
            let reason = metric.not_measured.as_ref().map_or("", |reason| reason.get_ref());
            assert!(!reason.contains("formula") && !reason.contains("known"), "{name}: {reason}");
        }
        let has = |pmu| {
            let table = catalog.core_table(catalog.identify("GenuineIntel-6-97-2"), pmu);
            table.event("TOPDOWN_FE_BOUND.CISC").is_some()
        };
        assert!(has("cpu_atom") && !has("cpu_core"));
    }
}

#[test]
fn a_wrong_folder_is_refused_with_the_cause() {
    let folder = tempfile::TempDir::new().unwrap();
    let refusal = |cpu_id| Catalog::builtin().with_perfmon(folder.path(), cpu_id).err().unwrap().0;
    assert!(refusal(None).contains("cannot read mapfile.csv"));
    let map =
        "Family-model,Version,Filename,EventType\r\nGenuineIntel-6-8F,V1,/a_core.json,core\r\n";
    fs::write(folder.path().join("mapfile.csv"), map).unwrap();
    assert!(refusal(None).contains("no file that mapfile.csv names"));
    fs::write(folder.path().join("a_core.json"), "<html>").unwrap();
    assert!(refusal(None).contains("a_core.json"));
    assert!(refusal(Some("AuthenticAMD-25-1-1")).contains("no files for this CPU"));
}
