//! The log in which each rank of `traffic.c` lists the calls that it made.

use std::collections::BTreeMap;

use trident_tests::mpi::{Matrix, Mpi, Operation};

use super::Fixture;

const SENDS: &str = "Send Ssend Rsend Bsend Isend Issend Sendrecv Sendrecv_replace Start Startall";

pub struct Call {
    pub name: String,
    /// Each message's size if the call gives it, and its peer if it has one.
    pub messages: Vec<(Option<u64>, Option<u32>)>,
}

/// The calls, by rank.
pub struct CallLog(pub Vec<Vec<Call>>);

/// One rank's use of one operation. The pairs are messages and bytes.
#[derive(Debug, Default, PartialEq)]
struct Totals {
    calls: u64,
    moved: (u64, u64),
    unknown_sizes: u64,
    /// By size class, given as its smallest and largest size.
    sizes: BTreeMap<(u64, u64), (u64, u64)>,
    peers: BTreeMap<Option<u32>, (u64, u64)>,
}

impl CallLog {
    /// Reads the logs of the last run in that folder.
    pub fn read(fixture: &Fixture) -> Self {
        let call = |line: &str| {
            let words: Vec<_> = line.split(' ').collect();
            let messages =
                words[1..].chunks(2).map(|two| (two[0].parse().ok(), two[1].parse().ok()));
            Call { name: words[0].to_owned(), messages: messages.collect() }
        };
        let text = |rank| fixture.read(&format!("calls.{rank}"));
        Self((0..4).map(|rank| text(rank).lines().map(call).collect()).collect())
    }

    pub fn matrix(&self) -> Matrix {
        let mut matrix = Matrix::new();
        for (rank, calls) in (0..).zip(&self.0) {
            let is_send = |call: &&Call| SENDS.split(' ').any(|name| call.name[4..] == *name);
            for &(bytes, peer) in calls.iter().filter(is_send).flat_map(|call| &call.messages) {
                count(matrix.entry((rank, peer)).or_default(), bytes);
            }
        }
        matrix
    }

    /// Compares each rank's measured operations with its log.
    #[track_caller]
    fn compare(&self, mpi: &Mpi, agree: impl Fn(&Totals, &Totals, &str) -> bool) {
        let mut wrong = Vec::new();
        for (rank, calls) in mpi.ranks.iter().zip(&self.0) {
            let mut expected = totals(calls);
            let mut compare = |name: &str, found: Totals, expected: Totals| {
                if !agree(&found, &expected, name) {
                    wrong.push(format!("{name} of {}: {found:?}\n  not {expected:?}", rank.rank));
                }
            };
            for operation in &rank.operations {
                let idle = Totals { calls: operation.calls, ..Totals::default() };
                let logged = expected.remove(&*operation.name).unwrap_or(idle);
                compare(&operation.name, operation.into(), logged);
            }
            for (name, logged) in expected {
                compare(name, Totals::default(), logged);
            }
        }
        assert!(wrong.is_empty(), "{:?}\n{}", mpi.notes, wrong.join("\n"));
        assert_eq!(mpi.ranks.iter().map(|rank| rank.rank).collect::<Vec<_>>(), [0, 1, 2, 3]);
    }

    /// Checks that every rank's calls match the log, and that each size and peer is right or marked
    /// as unknown.
    #[track_caller]
    pub fn assert_right_or_unknown(&self, mpi: &Mpi) {
        self.compare(mpi, Totals::is_part_of);
    }

    /// Checks that every rank's calls, bytes, sizes and peers match the log, and that no other call
    /// moved data.
    #[track_caller]
    pub fn assert_same(&self, mpi: &Mpi) {
        self.compare(mpi, |found, expected, _| found == expected);
        mpi.assert_whole(4);

        let matrix = self.matrix();
        assert_eq!(mpi.matrix(), matrix);
        assert_eq!(mpi.messages_sent, Some(matrix.values().map(|pair| pair.0).sum()));
        assert_eq!(mpi.bytes_sent, Some(matrix.values().map(|pair| pair.1).sum()));
    }
}

impl Totals {
    /// Whether these totals equal the true ones, except for sizes and peers that are marked as
    /// unknown.
    fn is_part_of(&self, truth: &Self, name: &str) -> bool {
        let (messages, bytes) = self.moved;
        let sized = self.sizes.values().fold((0, 0), |sum, pair| (sum.0 + pair.0, sum.1 + pair.1));
        // At the entry of `MPI_Start`, nothing tells whether the request sends or receives.
        let has_all_messages = messages == truth.moved.0 || name.starts_with("MPI_Start");
        let mut peers = self.peers.iter().filter(|(peer, _)| peer.is_some());
        self.calls == truth.calls
            && has_all_messages
            && sized == (messages - self.unknown_sizes, bytes)
            && self.sizes.iter().all(|(size, pair)| fits(*pair, truth.sizes.get(size), false))
            && peers.all(|(peer, pair)| {
                fits(*pair, truth.peers.get(peer), self.unknown_sizes > truth.unknown_sizes)
            })
    }
}

/// Whether these messages and bytes can be some of the `whole`.
fn fits(part: (u64, u64), whole: Option<&(u64, u64)>, lacks_sizes: bool) -> bool {
    whole.is_some_and(|&whole| {
        part == whole || part.1 <= whole.1 && (part.0 < whole.0 || part.0 == whole.0 && lacks_sizes)
    })
}

fn totals(calls: &[Call]) -> BTreeMap<&str, Totals> {
    let mut all = BTreeMap::<_, Totals>::new();
    for call in calls {
        let totals = all.entry(&*call.name).or_default();
        totals.calls += 1;
        for &(bytes, peer) in &call.messages {
            count(&mut totals.moved, bytes);
            match bytes.map(|bytes| (bytes + 1).next_power_of_two()) {
                Some(above) => {
                    count(totals.sizes.entry((above / 2, above - 1)).or_default(), bytes);
                }
                None => totals.unknown_sizes += 1,
            }
            if peer.is_some() {
                count(totals.peers.entry(peer).or_default(), bytes);
            }
        }
    }
    all
}

fn count(pair: &mut (u64, u64), bytes: Option<u64>) {
    *pair = (pair.0 + 1, pair.1 + bytes.unwrap_or(0));
}

impl From<&Operation> for Totals {
    fn from(operation: &Operation) -> Self {
        let sizes = operation.sizes.iter();
        Self {
            calls: operation.calls,
            moved: (operation.messages, operation.bytes),
            unknown_sizes: operation.unknown_sizes,
            sizes: sizes
                .map(|it| ((it.min_bytes, it.max_bytes), (it.messages, it.bytes)))
                .collect(),
            peers: operation.peers.iter().map(|it| (it.rank, (it.messages, it.bytes))).collect(),
        }
    }
}
