//! Open MPI's own count of the messages between ranks.

use trident_tests::mpi::Matrix;

use super::Fixture;

/// The options that turn monitoring on. They choose the pairwise all-to-all algorithms, as the
/// messages of the linear ones would be counted as the program's.
pub const OPTIONS: &str = "--mca pml_monitoring_enable 2 --mca pml_monitoring_enable_output 3 \
    --mca pml_monitoring_filename monitored --mca coll_tuned_use_dynamic_rules 1 \
    --mca coll_tuned_alltoall_algorithm 2 --mca coll_tuned_alltoallv_algorithm 2";

/// The messages of the last run in that folder, which had four ranks.
pub fn matrix(fixture: &Fixture) -> Matrix {
    let text = |rank| fixture.read(&format!("monitored.{rank}.prof"));
    let text: String = (0..4).map(text).collect();
    // The program's messages are "external": `E 0 1 1052 bytes 20 msgs sent`.
    let pairs = text.lines().filter_map(|line| {
        let ["E", from, to, bytes, "bytes", messages, ..] =
            line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let pair = (from.parse().unwrap(), Some(to.parse().unwrap()));
        Some((pair, (messages.parse().unwrap(), bytes.parse().unwrap())))
    });
    pairs.collect()
}
