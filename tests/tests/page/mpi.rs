//! The communication matrix and the ranks' times, of an invented job.

use std::fs;
use std::ops::Range;

use rusqlite::Connection;
use trident_tests::{Folder, sql};

use crate::browser::Browser;
use crate::{HOSTILE, log, page, recording_of};

/// Each rank runs for 10 s, of which rank 1 computes for 8 and the others for 4, at 10⁹
/// instructions a second. Rank r sends 100 messages of r + 1 kB to the next.
const RANKS: &str = "
    UPDATE stored_jobs SET name = 'ring', mpi_obstacles = '[]';
    WITH RECURSIVE numbers(r) AS (SELECT :first UNION ALL SELECT r + 1 FROM numbers WHERE r + 1 < :end),
                   ranks AS (SELECT r, iif(r = 1, 8, 4) * 1000000000 AS own FROM numbers)
    INSERT INTO stored_ranks
    SELECT r, job_id, r, r + 100, :world, 'MPICH', NULL, 2, 0, own, 10000000000 - own, 20000000, 0, 0, own, '[]', 0
    FROM ranks, stored_jobs;
    INSERT INTO stored_operations SELECT rank, 'MPI_Send', 0, 0, 100, mpi_ns, NULL FROM stored_ranks;
    INSERT INTO stored_traffic SELECT rank, 0, 0, 0, 12, 100, (rank + 1) * 100000 FROM stored_ranks;
    INSERT INTO stored_traffic
    SELECT rank, 0, 2, 0, (rank + 1) % world, 100, (rank + 1) * 100000 FROM stored_ranks;";

/// A recording of each host, with its ranks.
fn ring(world: u32, hosts: &[Range<u32>]) -> Folder {
    let folder = recording_of(&log("n0", 1, 1..=10));
    fs::remove_file(folder.path("out.trident")).unwrap();
    for (number, ranks) in hosts.iter().enumerate() {
        folder.write("node.log", log(&format!("n{number}"), 1, 1..=10));
        folder.stdout(&format!("import node.log -o n{number}.trident"));
        let values = [(":first", ranks.start), (":end", ranks.end), (":world", world)];
        let fill = |sql: String, (name, value): &(&str, u32)| sql.replace(name, &value.to_string());
        database(&folder, number)
            .execute_batch(&values.iter().fold(RANKS.to_owned(), fill))
            .unwrap();
    }
    folder
}

fn database(folder: &Folder, host: usize) -> Connection {
    Connection::open(folder.path(&format!("n{host}.trident"))).unwrap()
}

/// The opacity of each cell, row by row.
fn matrix(browser: &mut Browser) -> Vec<u8> {
    let pixels = "it.getContext('2d').getImageData(0, 0, it.width, it.height).data";
    browser
        .each("#matrix canvas", &format!("[...{pixels}].filter((_, at) => at % 4 == 3)"))
        .remove(0)
}

fn columns(browser: &mut Browser) -> Vec<String> {
    browser.each("#rank-times .columns div", "it.ariaLabel")
}

#[test]
fn two_nodes_give_one_matrix_and_the_figures_worked_by_hand() {
    let folder = ring(4, &[0..2, 2..4]);
    folder.stdout("report . --html page.html --processor-speed 4G");
    let mut browser = Browser::open(&folder.path("page.html"));

    assert_eq!(browser.texts("#mpi dd"), ["50 %", "63 %", "80 %", "1 MB", "400", "20,000", "50 M"]);
    // Rank 3 sends 400 kB in the 2 s that rank 1 computes.
    let network = browser.texts("#network").concat();
    assert!(network.contains("at least 200 kB/s and 50.0 messages a second"), "{network}");
    assert_eq!(columns(&mut browser)[1], "rank 1 on n0: computing for 8 s of 10 s");
    assert_eq!(columns(&mut browser)[2], "rank 2 on n1: computing for 4 s of 10 s");

    let cells = matrix(&mut browser);
    let drawn: Vec<_> = (0..16).filter(|at| cells[*at] > 0).collect();
    assert_eq!(drawn, [1, 6, 11, 12]);
    assert!(drawn.windows(2).all(|two| cells[two[0]] < cells[two[1]]), "{cells:?}");
    let readout = |browser: &mut Browser| browser.texts("#matrix .readout").concat();
    assert_eq!(readout(&mut browser), "Most: rank 3 → rank 0: 400 kB in 100 messages");
    browser.each::<bool>(
        "#matrix select",
        "(it.selectedIndex = 1, it.dispatchEvent(new Event('change')))",
    );
    let cells = matrix(&mut browser);
    assert!(drawn.iter().all(|at| cells[*at] == 255), "{cells:?}");
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
fn probed_ranks_have_their_times_marked_and_unknown_sizes_are_not_zero() {
    let folder = ring(4, &[0..2, 2..4]);
    let unknown = "UPDATE stored_traffic SET bytes = 0, class = max(class, 1)";
    let probed = "UPDATE stored_ranks SET probed = 1, application_instructions = NULL";
    database(&folder, 0).execute_batch(unknown).unwrap();
    database(&folder, 1).execute_batch(&format!("{unknown}; {probed}")).unwrap();
    let mut browser = Browser::open(&page(&folder));

    assert_eq!(browser.texts("#mpi dd"), ["≈ 50 %", "≈ 63 %", "≈ 80 %", "400"]);
    let told =
        ["rank 1 on n0: computing for 8 s of 10 s", "rank 2 on n1: computing for ≈ 4 s of 10 s"];
    assert_eq!(columns(&mut browser)[1..3], told);
    assert_eq!(browser.texts("#operations td")[1..5], ["≈ 20 s", "≈ 50 %", "400", "–"]);
    assert_eq!(browser.texts("#matrix .readout"), ["Most: rank 0 → rank 1: 100 messages"]);
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
fn pointing_at_a_cell_tells_its_traffic() {
    let mut browser = Browser::open(&page(&ring(3, &[0..1, 1..3])));
    for (across, told) in [(0.9, "rank 2: 200 kB in 100 messages"), (0.1, "rank 0: nothing")] {
        browser.drag("#matrix canvas", across, across);
        assert_eq!(browser.texts("#matrix .readout"), [format!("rank 1 → {told}")]);
    }
}

#[test]
fn thousands_of_ranks_make_a_small_page_that_still_shows_the_busiest() {
    let (few, many) = (ring(4, &[0..2, 2..4]), ring(8192, &[0..4096, 4096..8192]));
    let [few_bytes, many_bytes] = [&few, &many].map(|it| fs::metadata(page(it)).unwrap().len());
    assert!(many_bytes < few_bytes + 20_000, "{many_bytes} against {few_bytes}");
    let mut browser = Browser::open(&many.path("page.html"));

    assert_eq!(columns(&mut browser)[0], "ranks 0–127: computing for 4 s to 8 s of 10 s");
    assert_eq!(browser.texts("#rank-times .readout"), ["Busiest: rank 1 on n0, computing for 8 s"]);
    // Each bin sends to itself and to the next.
    let cells = matrix(&mut browser);
    assert_eq!((cells.len(), cells.iter().filter(|cell| **cell > 0).count()), (64 * 64, 128));
}

#[test]
fn missing_and_crashed_ranks_show_and_names_stay_text() {
    let folder = ring(4, &[0..1, 1..3]);
    for change in [
        "UPDATE stored_ranks SET library = ?, fate = 1 WHERE rank = 2",
        "UPDATE stored_operations SET name = ?",
        "UPDATE stored_jobs SET mpi_obstacles = json_array(json_object('code', 'x', 'text', ?))",
    ] {
        database(&folder, 1).execute(change, [HOSTILE]).unwrap();
    }
    let mut browser = Browser::open(&page(&folder));

    let told = ["rank 2 on n1: computing for 4 s of 10 s; crashed", "rank 3: not measured"];
    assert_eq!(columns(&mut browser)[2..], told);
    assert!(browser.texts("#mpi .caution").concat().contains("leave out 1 rank"));
    for place in ["#mpi > .dim", "#operations", "#mpi .caution"] {
        assert!(browser.texts(place).concat().contains(HOSTILE), "{place}");
    }
    assert!(browser.texts("img").is_empty());
}

#[test]
fn a_job_without_mpi_says_so_only_if_it_was_watched_for_it() {
    let folder = recording_of(&log("n0", 1, 1..=10));
    assert!(Browser::open(&page(&folder)).texts("#mpi").is_empty());
    sql::execute(&folder.path("out.trident"), "UPDATE stored_jobs SET mpi_obstacles = '[]'");
    let told = Browser::open(&page(&folder)).texts("#mpi > :not(h2)");
    let expected = "No process of this job was seen to call MPI. An MPI that is linked statically is not seen.";
    assert_eq!(told, [expected]);
}
