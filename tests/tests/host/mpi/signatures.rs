//! The table of MPI's functions, against the prototypes in MPICH's header.

use std::process::Command;

use trident_mpi::functions;
use trident_mpi::signature::Role;
use trident_tests::succeed;

/// How an argument with each role may be declared.
const ROLES: [(Role, &[&str]); 8] = [
    (Role::Buffer, &["void *"]),
    (Role::Count, &["count"]),
    (Role::SecondCount, &["count"]),
    (Role::Type, &["MPI_Datatype"]),
    (Role::SecondType, &["MPI_Datatype"]),
    (Role::Peer, &["int dest", "int source", "int root", "int target_rank"]),
    (Role::Communicator, &["MPI_Comm comm", "MPI_Win win"]),
    (Role::Out, &["MPI_Status *", "MPI_Request ", "MPI_Comm *", "MPI_Win *", "MPI_Session *"]),
];

/// The wrapper passes on only as many arguments as the table says.
#[test]
fn each_function_has_the_arguments_of_its_prototype() {
    let mut compiler = Command::new("mpicc.mpich");
    compiler.args(["-E", "-P", "-include", "mpi.h", "-x", "c", "/dev/null"]);
    let header = succeed(&mut compiler);
    for function in functions::all() {
        let (_, rest) = header.split_once(&format!("int {function}(")).expect("it is declared");
        let declared: Vec<_> = rest[..rest.find(')').unwrap()].split(',').collect();
        assert_eq!(function.arguments, declared.len().max(6), "{function}");
        for (role, forms) in ROLES {
            let place = function.signature.place(role).checked_sub(1);
            let fits = |at: usize| forms.iter().any(|form| declared[at].contains(form));
            assert!(place.is_none_or(fits), "{function}: {place:?} in {declared:?}");
        }
    }
}
