mod amd_arm_events;
mod amd_arm_formulas;
mod amd_arm_worked;
mod intel;
mod older_recordings;

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::testing::reference;

impl Catalog {
    pub fn models(&self) -> Vec<&'static str> {
        self.sources.iter().map(|source| source.name).collect()
    }
}

#[test]
fn every_table_loads_and_collects_only_what_it_defines() {
    let catalog = Catalog::builtin();
    for (name, _) in BUILTIN.iter().filter(|(name, _)| *name != GENERIC) {
        let table = catalog.load(name).unwrap();
        assert!(!table.collect.is_empty(), "{name}");
        for entry in &table.collect {
            assert!(table.metric(entry).is_some() || table.event(entry).is_some(), "{entry}");
        }
    }
}

#[test]
fn no_two_events_of_a_table_count_the_same() {
    let catalog = Catalog::builtin();
    let mut same = BTreeSet::new();
    for (name, _) in BUILTIN {
        let mut seen = BTreeMap::new();
        for event in &catalog.table(Some(name)).events {
            let set = event.terms.iter().filter(|term| term.value != Some(0));
            let terms: BTreeMap<_, _> = set.map(|t| (&t.name, t.value)).collect();
            if let Some(earlier) = seen.insert((&event.pmu, terms), event.name.as_str()) {
                same.insert([earlier, &event.name]);
            }
        }
    }
    // Broadwell inherits Haswell's names, and Skylake-SP's table gives its reason.
    let expected = [
        ["CYCLE_ACTIVITY.CYCLES_NO_EXECUTE", "CYCLE_ACTIVITY.STALLS_TOTAL"],
        ["CYCLE_ACTIVITY.STALLS_LDM_PENDING", "CYCLE_ACTIVITY.STALLS_MEM_ANY"],
        ["FP_ARITH_INST_RETIRED.256B_SINGLE_512B_DOUBLE", "FP_ARITH_INST_RETIRED.8_FLOPS"],
    ];
    assert_eq!(same, expected.into());
}

#[test]
fn no_processor_has_two_tables() {
    let patterns: Vec<_> = BUILTIN.iter().map(|(_, text)| file::cpu_ids(text)).collect();
    for family in ["GenuineIntel-6", "AuthenticAMD-23", "AuthenticAMD-25", "AuthenticAMD-26"] {
        for id in (0..=0xff).map(|model| format!("{family}-{model:X}-4")) {
            assert!(patterns.iter().filter(|ids| table::matches(ids, &id)).count() < 2, "{id}");
        }
    }
}

#[test]
fn models_are_identified_as_by_the_vendors_map_files() {
    let catalog = Catalog::builtin();
    for (cpu_id, model) in [
        ("GenuineIntel-6-55-4", Some("skylakex")),
        ("GenuineIntel-6-55-7", Some("cascadelakex")),
        ("GenuineIntel-6-8F-8", Some("sapphirerapids")),
        ("genuineintel-6-8f", Some("sapphirerapids")),
        ("0x00000000410fd493", Some("neoverse-n2")),
        // Cobalt 100, which the kernel treats as a Neoverse N2.
        ("0x000000006d0fd490", Some("neoverse-n2")),
        ("0x00000000414fd0c1", Some("neoverse-n1")),
        ("", None),
    ] {
        assert_eq!(catalog.identify(cpu_id), model, "{cpu_id}");
    }
}

#[test]
fn only_the_table_that_is_needed_is_parsed() {
    let catalog = Catalog::builtin();
    catalog.table(catalog.identify("AuthenticAMD-25-11-1"));
    let parsed = catalog.sources.iter().filter(|source| source.table.get().is_some());
    assert_eq!(parsed.map(|source| source.name).collect::<Vec<_>>(), ["amdzen4"]);
}

#[test]
fn show_keys_stand_only_where_they_are_read_and_name_what_exists() {
    let catalog = Catalog::builtin();
    for source in catalog.sources.iter().filter(|source| source.name != GENERIC) {
        let table = source.name;
        for (name, metric) in &source.file().unwrap().metrics {
            assert!(metric.show.is_none(), "{table}: move `show` of {name} to generic.toml");
        }
    }
    let presentation = catalog.presentation();
    assert!(presentation.lines.iter().all(|line| !line.metrics.is_empty()));
    // Zen 3 defines the optional metrics.
    let table = catalog.table(Some("amdzen3"));
    for show in presentation.metrics.iter().filter(|show| table.metric(&show.name).is_some()) {
        assert!(table.metric_in(show.scope, &show.name).is_some(), "{} needs a `scope`", show.name);
        assert!(show.page.parent.as_ref().is_none_or(|parent| LEVEL_1.contains(&&**parent)));
    }
}

#[test]
fn an_optional_metric_is_only_in_the_tables_that_define_it() {
    let (catalog, name) = (Catalog::builtin(), "memory_total_bytes_per_second");
    assert!(catalog.table(Some("skylakex")).metric(name).is_none());
    assert!(catalog.table(Some("amdzen3")).metric_in(Scope::Node, name).is_some());
}

#[test]
fn a_users_file_may_not_have_show_keys() {
    let file = Declaration::new("mine.toml", "[metrics.x]\nformula = '1'\nshow.page.chart = 'X'");
    let error = Catalog::small().with_own(&[file]).err().unwrap().to_string();
    assert!(error.starts_with("mine.toml, line 2: `show` and `optional` are only"), "{error}");
}

fn error_in(body: &str) -> String {
    let text = format!("extends = 'skylakex'\n{body}").leak();
    format!("{:#}", Catalog::with(&[("own", text)]).load("own").unwrap_err())
}

#[test]
fn an_error_is_reported_with_its_file_and_line() {
    for (body, message) in [
        ("[metrics.x]\nabout = ''\nformula = 'cycels'", "line 4: x: unknown name \"cycels\"; did"),
        ("[terms]\nx.formula = 'y'\ny.formula = '1 +'", "line 4: y: expected a number"),
        ("[terms]\nx.formula = 'y'\ny.formula = 'x'", "line 4: y: x is defined by itself"),
        ("[metrics.x]\nformula = '1'", "line 3: x needs a sentence"),
        ("[metrics.x]\nabout = ''", "line 3: x: give either"),
        ("[metrics.x]\nfromula = '1'", "line 3: unknown field `fromula`"),
        ("[events]\n\nx.encoding = 'event=3c'", "line 4: event x: event needs a number"),
        ("[events]\nx = { encoding = '', pmu = 'y' }", "line 3: event x: there is no section"),
        ("[events]\nCYCLES.encoding = ''", "line 3: event CYCLES: CYCLES is taken"),
    ] {
        let error = error_in(body);
        assert!(error.starts_with(&format!("own.toml, {message}")), "{error}");
    }
}

#[test]
fn definitions_that_double_at_each_step_are_refused() {
    let steps: Vec<_> = (0..60).map(|n| format!("t{}.formula = 't{n} + t{n}'\n", n + 1)).collect();
    let error = error_in(&format!("[terms]\nt0.formula = '1'\n{}", steps.concat()));
    assert!(error.contains("more than 1024 parts"), "{error}");
}

#[test]
fn a_table_may_be_saved_with_a_byte_order_mark_and_windows_line_ends() {
    let text = "\u{feff}extends = 'amdzen4'\r\ncpu_ids = ['Other-1']\r\n\r\n[terms]\r\n";
    let catalog = Catalog::with(&[("own", text)]);
    assert_eq!(catalog.table(catalog.identify("Other-1-0")).counters(true), 6);
}
