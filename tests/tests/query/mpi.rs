//! MPI calls in SQL. `Site::add_ring` says what the ranks did.

use serde_json::{Value, json};
use trident_tests::succeed;

use crate::site::{START, Site};

const PEERS: &str = "SELECT rank, peer, messages, bytes FROM mpi_peers WHERE kind = 'send'";

/// The rows as CSV, with spaces between them and no heading.
fn answer(site: &Site, options: &str, sql: &str) -> String {
    let text = site.text(&format!("--format csv {options}"), sql);
    text.lines().skip(1).collect::<Vec<_>>().join(" ")
}

#[test]
fn ranks_operations_and_sizes_have_the_totals() {
    let site = Site::ring();
    let rank = json!({
        "job_id": 1, "host": "node0", "job": "ring", "rank": 1, "pid": 101, "world_size": 4,
        "library": "Open MPI", "fate": "finalized", "since_time": null, "messages_sent": 6,
        "bytes_sent": 3000, "application_instructions": 30_000, "application_seconds": 2.985,
        "mpi_seconds": 0.015, "probe_seconds": 0.000_039, "polls_sampled": 0, "lost_entries": 0,
        "untraced_calls": 0, "estimated": 0, "probed": 0,
    });
    assert_eq!(site.rows("SELECT * FROM mpi_ranks WHERE rank = 1"), [rank]);
    let sql = "SELECT operation, kind, calls, messages, bytes, unknown_sizes, seconds, instructions
               FROM mpi_operations WHERE rank = 2 ORDER BY operation";
    assert_eq!(
        answer(&site, "", sql),
        "MPI_Bcast,collective,3,3,24,0,0.003,1500 MPI_Irecv,receive,3,3,0,3,0.003,1500 \
         MPI_Send,send,6,6,3000,0,0.006,3000 MPI_Wait,wait,3,0,0,0,0.003,1500"
    );
    let sql = "SELECT min_bytes, max_bytes, sum(messages), sum(bytes) FROM mpi_sizes GROUP BY 1";
    assert_eq!(answer(&site, "", sql), ",,12, 0,0,12,0 8,15,12,96 512,1023,12,12000");
}

#[test]
fn a_rank_is_estimated_if_probed_or_sampled_and_unknown_bytes_are_null() {
    let site = Site::ring();
    site.upgrade(0);
    let sql = "UPDATE stored_ranks SET probed = rank = 0, polls_sampled = rank = 1;
               DELETE FROM stored_traffic WHERE rank_id = 1 AND class = 0 AND bytes = 0;
               UPDATE stored_traffic SET class = 1, bytes = 0 WHERE rank_id = 1 AND class = 0";
    site.edit(0, sql);
    let sql = "SELECT rank, probed, estimated, messages_sent, bytes_sent FROM mpi_ranks";
    assert_eq!(answer(&site, "", sql), "0,1,1,3, 1,0,1,6,3000 2,0,0,6,3000 3,0,0,6,3000");
}

#[test]
fn peers_are_world_ranks_only_where_all_the_recordings_tell() {
    let mut site = Site::ring();
    assert_eq!(answer(&site, "", PEERS), "0,1,6,3000 1,2,6,3000 2,3,6,3000 3,0,6,3000");
    let sql = "SELECT DISTINCT operation, peer FROM mpi_peers WHERE kind != 'send'";
    assert_eq!(answer(&site, "", sql), "MPI_Bcast,3 MPI_Irecv,");

    let alone = "0,,3,0 0,1,3,3000 1,,3,0 1,2,3,3000";
    site.edit(1, "UPDATE stored_jobs SET name = 'another'");
    assert_eq!(answer(&site, "", &format!("{PEERS} AND job = 'ring'")), alone);
    site.files.pop();
    assert_eq!(answer(&site, "", PEERS), alone);
}

#[test]
fn runs_of_one_name_that_order_their_ranks_differently_each_keep_their_own_peers() {
    let site = Site::ring();
    // Each recording becomes a whole world of two ranks. Only the first has them in reverse order.
    let shrink = "UPDATE stored_ranks SET world = 2, rank = rank % 2;
                  UPDATE stored_traffic SET number = 0 WHERE class = 3";
    site.edit(0, shrink);
    site.edit(1, &format!("{shrink}; UPDATE stored_seats SET number = -number"));
    let sql = "SELECT DISTINCT host, peer FROM mpi_peers WHERE kind = 'collective'";
    assert_eq!(answer(&site, "", sql), "node0,1 node1,0");
}

#[test]
fn the_trace_has_each_call_and_is_narrowed_by_time() {
    let site = Site::ring();
    let sql = format!(
        "SELECT tid, time - {START}, seconds, operation, peer, bytes, application_instructions
         FROM mpi_calls WHERE rank = 3 ORDER BY time"
    );
    assert_eq!(
        answer(&site, &format!("--since {} --until {}", START + 1, START + 2), &sql),
        "103,1.125,0.001,MPI_Irecv,,,4000 103,1.25,0.001,MPI_Send,0,1000,4000 \
         103,1.375,0.001,MPI_Send,0,0,4000 103,1.5,0.001,MPI_Bcast,3,8,4000 \
         103,1.625,0.001,MPI_Wait,,,4000"
    );
    let sql = "SELECT count(*), sum(bytes), count(DISTINCT job_id) FROM mpi_calls";
    assert_eq!(answer(&site, "", sql), "60,12096,2");
}

#[test]
fn only_a_query_of_the_trace_reads_it() {
    let site = Site::ring();
    site.edit(0, "UPDATE stored_traces SET calls = x'00'");
    assert!(site.error("SELECT * FROM mpi_calls").contains("0.trident: it is damaged"));
    assert_eq!(site.rows(PEERS).len(), 4);
    succeed(&mut site.command("report"));
}

#[test]
fn a_report_joins_the_ranks_of_both_recordings() {
    let text = succeed(&mut Site::ring().command("report --format json"));
    let mpi = &serde_json::from_str::<Value>(&text).unwrap()["jobs"][0]["mpi"];
    let totals = ["messages_sent", "bytes_sent", "application_instructions"];
    assert_eq!(totals.map(|key| mpi[key].as_u64()), [24, 12_000, 150_000].map(Some));
    assert_eq!(mpi["ranks"][3]["peers"], json!([{"rank": 0, "messages": 6, "bytes": 3000}]));
}

#[test]
fn a_report_says_that_a_window_leaves_the_totals_out() {
    let site = Site::ring();
    let says_so = |since: i64| {
        let text = succeed(&mut site.command(&format!("report --format json --since {since}")));
        text.contains("\"mpi_left_out\"")
    };
    assert_eq!([START, START + 1].map(says_so), [false, true]);
}
