//! Checks the queries and the tables' descriptions in `docs/sql.md`.

use crate::site::Site;

const PAGE: &str = include_str!("../../../docs/sql.md");

/// The page's code in one language.
pub fn blocks(language: &str) -> Vec<&'static str> {
    PAGE.split("```").filter_map(|block| block.strip_prefix(&format!("{language}\n"))).collect()
}

#[test]
fn every_question_has_an_answer() {
    let mut site = Site::new(2);
    site.enrich();
    site.add_ring();
    // Only a collector measures the waits, so two of the imported events stand in for them.
    let waits = "UPDATE stored_groups SET pmu = 'sched', definition = json_set(replace(replace(definition,
                 '\"branches\"', '\"run-queue-time\"'), '\"cache-misses\"', '\"io-wait-time\"'), '$.pmu', 'sched')";
    site.edit(1, waits);
    assert_eq!(blocks("sql").len(), 17);
    for sql in blocks("sql") {
        assert!(!site.rows(sql).is_empty(), "{sql}");
    }
}

#[test]
fn the_page_lists_each_table_with_its_columns() {
    let tables = Site::new(1).rows(
        "SELECT t.name, group_concat(c.name, ', ' ORDER BY cid) AS columns
         FROM sqlite_schema t, pragma_table_info(t.name) c GROUP BY t.name",
    );
    assert_eq!(tables.len(), 21);
    for table in tables {
        let [name, columns] = ["name", "columns"].map(|key| table[key].as_str().unwrap());
        let line = PAGE.lines().find(|line| line.starts_with(&format!("| `{name}` |")));
        assert!(line.is_some_and(|line| line.ends_with(&format!("| `{columns}` |"))), "{name}");
    }
}
