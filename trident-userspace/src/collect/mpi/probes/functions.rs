//! The functions of MPI that get a probe, and what their arguments are.
//!
//! Those that only look something up, such as `MPI_Wtime`, get none: they cost less than a probe,
//! never wait, and so count as the application.

use std::sync::{Arc, LazyLock};

use trident_ebpf::mpi::{Probe, Role, shape};

use crate::model::mpi::{Kind, Rank};

/// A kind, a shape, a signature and the functions that have them.
///
/// A signature has a letter for each argument that plays a [`Role`], and a dot for any other:
/// `b`uffer, `c`ount, `t`ype, second `C`ount and `T`ype, `p`eer, co`m`municator or `w`indow, `o`ut.
type Row = (Kind, u8, &'static str, &'static str);

#[rustfmt::skip]
const ROWS: &[Row] = &[
    (Kind::Lifetime, shape::INIT, "", "Init Init_thread Session_init"),
    (Kind::Lifetime, shape::FINALIZE, "", "Finalize Session_finalize"),

    (Kind::Send, shape::MESSAGE, ".ctp.m", "Send Bsend Rsend Ssend Isend Ibsend Irsend Issend"),
    (Kind::Send, shape::MESSAGE, ".ctp.mo", "Send_init Bsend_init Rsend_init Ssend_init"),
    (Kind::Send, shape::MESSAGE, ".ctp......m", "Sendrecv Isendrecv"),
    (Kind::Send, shape::MESSAGE, ".ctp...m", "Sendrecv_replace Isendrecv_replace"),
    (Kind::Send, shape::START, "o", "Start"),
    (Kind::Send, shape::START, "co", "Startall"),
    (Kind::Receive, shape::RECEIVE, "...p.mo", "Recv"),
    (Kind::Receive, shape::RECEIVE, "...p.m", "Irecv"),
    (Kind::Receive, shape::RECEIVE, "....o", "Mrecv"),
    (Kind::Receive, shape::RECEIVE, "", "Imrecv"),
    (Kind::Receive, shape::IDLE, "......o", "Recv_init"),
    (Kind::Receive, shape::IDLE, "........o", "Precv_init"),
    (Kind::Wait, shape::PLAIN, "", "Wait Waitall Waitany Waitsome Probe Mprobe"),
    (Kind::Poll, shape::POLL, "", "Test Testall Testany Testsome Iprobe Improbe Request_get_status Parrived Win_test Win_sync"),

    (Kind::OneSided, shape::MESSAGE, "...p.ctw", "Put Get Rput Rget"),
    (Kind::OneSided, shape::MESSAGE, "...p.ct.w", "Accumulate Raccumulate"),
    (Kind::OneSided, shape::MESSAGE, "......p.ct.w", "Get_accumulate Rget_accumulate"),
    (Kind::OneSided, shape::MESSAGE, "..tp..w", "Fetch_and_op"),
    (Kind::OneSided, shape::MESSAGE, "...tp.w", "Compare_and_swap"),
    (Kind::Wait, shape::PLAIN, "", "Win_fence Win_start Win_complete Win_post Win_wait Win_lock Win_unlock Win_lock_all \
        Win_unlock_all Win_flush Win_flush_all Win_flush_local Win_flush_local_all"),
    (Kind::Other, shape::WINDOW, "....mo", "Win_create"),
    (Kind::Other, shape::WINDOW, "...m.o", "Win_allocate Win_allocate_shared"),
    (Kind::Other, shape::WINDOW, ".mo", "Win_create_dynamic"),

    (Kind::Other, shape::TYPE_BLOCKS, "cto", "Type_contiguous"),
    (Kind::Other, shape::TYPE_BLOCKS, "cC.to", "Type_vector Type_hvector Type_create_hvector Type_create_indexed_block \
        Type_create_hindexed_block"),
    (Kind::Other, shape::TYPE_BLOCKS, "t..o", "Type_create_resized"),
    (Kind::Other, shape::TYPE_BLOCKS, "to", "Type_dup"),
    (Kind::Other, shape::TYPE_LISTED, "cC.to", "Type_indexed Type_hindexed Type_create_hindexed"),
    (Kind::Other, shape::TYPE_STRUCT, "cC.to", "Type_struct Type_create_struct"),
    (Kind::Other, shape::TYPE_SUBARRAY, "c.C..to", "Type_create_subarray"),

    (Kind::Other, shape::COPY, "mo", "Comm_dup Comm_idup"),
    (Kind::Other, shape::COPY, "m.o", "Comm_dup_with_info Comm_idup_with_info"),
    (Kind::Other, shape::COPY, "mc...o", "Graph_create"),
    (Kind::Other, shape::COPY, "m.......o", "Dist_graph_create"),
    (Kind::Other, shape::COPY, "m........o", "Dist_graph_create_adjacent"),
    (Kind::Other, shape::GRID, "mcC..o", "Cart_create"),
    (Kind::Other, shape::SUBGRID, "mCo", "Cart_sub"),
    (Kind::Other, shape::SPLIT, "mcCo", "Comm_split"),
    (Kind::Other, shape::SPLIT_BY_HOST, "mcC.o", "Comm_split_type"),
    (Kind::Other, shape::GROUP, "mo", "Comm_group"),
    (Kind::Other, shape::INCLUDE, "mcCo", "Group_incl"),
    (Kind::Other, shape::EXCLUDE, "mcCo", "Group_excl"),
    (Kind::Other, shape::FROM_GROUP, ".mo", "Comm_create"),
    (Kind::Other, shape::FROM_GROUP, ".m.o", "Comm_create_group"),
    (Kind::Other, shape::ASK_RANK, "mo", "Comm_rank"),
    (Kind::Other, shape::ASK_SIZE, "mo", "Comm_size"),
    (Kind::Other, shape::FREE, "o", "Request_free Type_free Comm_free Comm_disconnect Group_free Win_free"),

    (Kind::Other, shape::PLAIN, "", "Abort Cancel Type_commit Buffer_detach Alloc_mem Free_mem Psend_init Pready Pready_list \
        Pready_range Intercomm_create Intercomm_merge Comm_create_from_group Comm_spawn Comm_spawn_multiple Comm_accept \
        Comm_connect File_open File_close File_sync File_set_view File_set_size File_read File_read_all File_read_at \
        File_read_at_all File_read_shared File_read_ordered File_write File_write_all File_write_at File_write_at_all \
        File_write_shared File_write_ordered File_iread File_iread_all File_iread_at File_iread_at_all File_iwrite \
        File_iwrite_all File_iwrite_at File_iwrite_at_all"),
];

/// Each has a form that does not block, and a persistent one. A signature goes to the last argument.
const COLLECTIVES: &[(u8, &str, &str)] = &[
    (shape::IDLE, "m", "Barrier"),
    (shape::MESSAGE, "bctpm", "Bcast"),
    (shape::MESSAGE, "b.ct.pm", "Reduce"),
    (shape::MESSAGE, "b.ct.m", "Allreduce Scan Exscan"),
    (shape::MESSAGE, "bct.CTpm", "Gather"),
    (shape::MESSAGE, "bct.CTm", "Allgather"),
    (shape::MESSAGE, ".CTbctpm", "Scatter"),
    (shape::GATHERV, "bct.C.Tpm", "Gatherv"),
    (shape::GATHERV, "bct.C.Tm", "Allgatherv"),
    (shape::GATHERV, ".C.Tbctpm", "Scatterv"),
    (shape::ALLTOALL, "bct.CTm", "Alltoall"),
    (shape::ALLTOALLV, "bc.t.C.Tm", "Alltoallv"),
    (shape::ALLTOALLW, "bc.t.C.Tm", "Alltoallw"),
    (shape::ALLTOALL, "b.ct.m", "Reduce_scatter_block"),
    (shape::ALLTOALLV, "b.ct.m", "Reduce_scatter"),
    (shape::MESSAGE, "bct...m", "Neighbor_allgather"),
    (shape::MESSAGE, "bct....m", "Neighbor_allgatherv"),
    // No argument says how many neighbours there are.
    (shape::MESSAGE, "b.....m", "Neighbor_alltoall"),
    (shape::MESSAGE, "b.......m", "Neighbor_alltoallv Neighbor_alltoallw"),
];

pub struct Function {
    pub name: Arc<str>,
    pub kind: Kind,
    pub probe: Probe,
}

/// By their numbers as operations.
pub static FUNCTIONS: LazyLock<Vec<Function>> = LazyLock::new(|| {
    let sampled = Function { name: Rank::SAMPLED_POLLS.into(), kind: Kind::Poll, probe: Probe(0) };
    let mut all = vec![sampled];
    let mut add = |kind, shape, signature: &str, name: &str| {
        let number = u16::try_from(all.len()).unwrap_or(u16::MAX);
        let mut probe = (1..).zip(signature.chars()).fold(Probe::new(number, shape), cast);
        if name.ends_with("_init") && matches!(shape, shape::MESSAGE..=shape::IDLE) {
            probe.0 |= Probe::PERSISTENT;
        }
        all.push(Function { name: format!("MPI_{name}").into(), kind, probe });
    };
    for &(kind, shape, signature, names) in ROWS {
        names.split_whitespace().for_each(|name| add(kind, shape, signature, name));
    }
    for &(shape, signature, names) in COLLECTIVES {
        for name in names.split_whitespace() {
            add(Kind::Collective, shape, signature, name);
            add(Kind::Collective, shape, signature, &format!("I{}", name.to_lowercase()));
            add(Kind::Collective, shape, &format!("{signature}.o"), &format!("{name}_init"));
        }
    }
    all
});

fn cast(probe: Probe, (place, letter): (u64, char)) -> Probe {
    let roles: &[Role] = match letter {
        'b' => &[Role::Buffer],
        'c' => &[Role::Count],
        't' => &[Role::Type],
        'C' => &[Role::SecondCount],
        'T' => &[Role::SecondType],
        'p' => &[Role::Peer],
        'm' => &[Role::Communicator],
        'w' => &[Role::Communicator, Role::SecondType],
        'o' => &[Role::Out],
        _ => &[],
    };
    roles.iter().fold(probe, |probe, role| probe.with(*role, place))
}

/// Probes that can be taken off together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Set {
    Steady,
    Polls,
    /// They only tell of MPICH's communicators, and are not reported.
    Questions,
}

impl Set {
    pub const ALL: [Self; 3] = [Self::Steady, Self::Polls, Self::Questions];

    pub fn of(probe: Probe) -> Self {
        match probe.shape() {
            shape::POLL => Self::Polls,
            shape::ASK_RANK | shape::ASK_SIZE => Self::Questions,
            _ => Self::Steady,
        }
    }
}
