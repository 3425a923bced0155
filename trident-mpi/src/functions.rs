//! The functions of MPI that are counted, and what their arguments are.
//!
//! Functions that only look something up, such as `MPI_Wtime`, are left out. They cost less than
//! counting them would and never wait, so their time belongs to the application.

use core::fmt;

use crate::signature::{Role, Signature, shape};

/// Operations 1 to this number are polls.
pub const POLLS: usize = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// Point to point. Of `MPI_Sendrecv` and `MPI_Start`, only the sends are messages.
    Send,
    Receive,
    /// A collective's size is the data that this rank contributes, or for a broadcast or scatter
    /// the data that it receives.
    Collective,
    OneSided,
    /// Waits for other calls or ranks, and moves nothing itself.
    Wait,
    /// Returns at once, and is often called in a loop.
    Poll,
    /// `MPI_Init` and `MPI_Finalize`, which lie outside a rank's times.
    Lifetime,
    #[default]
    Other,
}

impl Kind {
    pub const ALL: [Self; 8] = [
        Self::Send,
        Self::Receive,
        Self::Collective,
        Self::OneSided,
        Self::Wait,
        Self::Poll,
        Self::Lifetime,
        Self::Other,
    ];

    /// The name in JSON and SQL.
    pub fn name(self) -> &'static str {
        match self {
            Self::Send => "send",
            Self::Receive => "receive",
            Self::Collective => "collective",
            Self::OneSided => "one_sided",
            Self::Wait => "wait",
            Self::Poll => "poll",
            Self::Lifetime => "lifetime",
            Self::Other => "other",
        }
    }
}

/// A kind, a shape, a signature and the functions that have them.
///
/// A signature has a letter for each argument that plays a [`Role`], and a dot for any other:
/// `b`uffer, `c`ount, `t`ype, second `C`ount and `T`ype, `p`eer, co`m`municator or `w`indow, `o`ut.
/// If the function has more than six arguments, the signature must cover them all.
type Row = (Kind, u8, &'static str, &'static str);

#[rustfmt::skip]
const ROWS: &[Row] = &[
    (Kind::Poll, shape::POLL, "", "Test Testall Testany Testsome Iprobe Improbe Request_get_status Parrived Win_test Win_sync"),
    (Kind::Lifetime, shape::INIT, "", "Init Init_thread"),
    (Kind::Lifetime, shape::INIT, "..o", "Session_init"),
    (Kind::Lifetime, shape::FINALIZE, "", "Finalize"),
    (Kind::Lifetime, shape::FINALIZE, "o", "Session_finalize"),

    (Kind::Send, shape::MESSAGE, ".ctp.m", "Send Bsend Rsend Ssend"),
    (Kind::Send, shape::MESSAGE, ".ctp.m.", "Isend Ibsend Irsend Issend"),
    (Kind::Send, shape::MESSAGE, ".ctp.mo", "Send_init Bsend_init Rsend_init Ssend_init"),
    (Kind::Send, shape::MESSAGE, ".ctp......m.", "Sendrecv Isendrecv"),
    (Kind::Send, shape::MESSAGE, ".ctp...m.", "Sendrecv_replace Isendrecv_replace"),
    (Kind::Send, shape::MESSAGE, "....p.m.o", "Psend_init"),
    (Kind::Send, shape::START, "o", "Start"),
    (Kind::Send, shape::START, "co", "Startall"),
    (Kind::Receive, shape::RECEIVE, "...p.mo", "Recv"),
    (Kind::Receive, shape::RECEIVE, "...p.m.", "Irecv"),
    (Kind::Receive, shape::RECEIVE, "....o", "Mrecv"),
    (Kind::Receive, shape::RECEIVE, "", "Imrecv"),
    (Kind::Receive, shape::IDLE, "......o", "Recv_init"),
    (Kind::Receive, shape::IDLE, "........o", "Precv_init"),
    (Kind::Wait, shape::PLAIN, "", "Wait Waitall Waitany Waitsome Probe Mprobe"),

    (Kind::OneSided, shape::MESSAGE, "...p.ctw", "Put Get"),
    (Kind::OneSided, shape::MESSAGE, "...p.ctw.", "Rput Rget"),
    (Kind::OneSided, shape::MESSAGE, "...p.ct.w", "Accumulate"),
    (Kind::OneSided, shape::MESSAGE, "...p.ct.w.", "Raccumulate"),
    (Kind::OneSided, shape::MESSAGE, "......p.ct.w", "Get_accumulate"),
    (Kind::OneSided, shape::MESSAGE, "......p.ct.w.", "Rget_accumulate"),
    (Kind::OneSided, shape::MESSAGE, "..tp..w", "Fetch_and_op"),
    (Kind::OneSided, shape::MESSAGE, "...tp.w", "Compare_and_swap"),
    (Kind::Wait, shape::PLAIN, "", "Win_fence Win_start Win_complete Win_post Win_wait Win_lock Win_unlock Win_lock_all \
        Win_unlock_all Win_flush Win_flush_all Win_flush_local Win_flush_local_all"),

    (Kind::Other, shape::FREE, "o", "Request_free Comm_free Comm_disconnect Win_free"),
    (Kind::Other, shape::PLAIN, "", "Win_create Win_allocate Win_allocate_shared Win_create_dynamic Type_contiguous \
        Type_vector Type_hvector Type_create_hvector Type_create_indexed_block Type_create_hindexed_block \
        Type_create_resized Type_dup Type_indexed Type_hindexed Type_create_hindexed Type_struct Type_create_struct \
        Type_free Comm_dup Comm_idup Comm_dup_with_info Comm_idup_with_info Graph_create \
        Cart_create Cart_sub Comm_split Comm_split_type Comm_group \
        Group_incl Group_excl Group_free Comm_create Comm_create_group"),
    (Kind::Other, shape::PLAIN, ".......", "Type_create_subarray"),
    (Kind::Other, shape::PLAIN, "........", "Comm_spawn"),
    (Kind::Other, shape::PLAIN, ".........", "Comm_spawn_multiple Dist_graph_create"),
    (Kind::Other, shape::PLAIN, "..........", "Dist_graph_create_adjacent"),
    (Kind::Other, shape::PLAIN, "", "Abort Cancel Type_commit Buffer_detach Alloc_mem Free_mem Pready Pready_list \
        Pready_range Intercomm_create Intercomm_merge Comm_create_from_group Comm_accept \
        Comm_connect File_open File_close File_sync File_set_view File_set_size File_read File_read_all File_read_at \
        File_read_at_all File_read_shared File_read_ordered File_write File_write_all File_write_at File_write_at_all \
        File_write_shared File_write_ordered File_iread File_iread_all File_iread_at File_iread_at_all File_iwrite \
        File_iwrite_all File_iwrite_at File_iwrite_at_all"),
];

/// Each also has a non-blocking and a persistent form. A signature covers all arguments.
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

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Plain,
    NonBlocking,
    Persistent,
}

/// A function is displayed as its name, such as `MPI_Send`.
#[derive(Clone, Copy)]
pub struct Function {
    pub kind: Kind,
    pub signature: Signature,
    /// The number of arguments, rounded up to six.
    pub arguments: usize,
    stem: &'static str,
    form: Form,
}

/// The functions, in the order of their operation numbers.
pub fn all() -> impl Iterator<Item = Function> {
    let plain = ROWS.iter().flat_map(|&(kind, shape, letters, stems)| {
        stems.split_whitespace().map(move |stem| (kind, shape, letters, stem, Form::Plain))
    });
    let collective = COLLECTIVES.iter().flat_map(|&(shape, letters, stems)| {
        stems.split_whitespace().flat_map(move |stem| {
            [Form::Plain, Form::NonBlocking, Form::Persistent]
                .map(|form| (Kind::Collective, shape, letters, stem, form))
        })
    });
    (1..).zip(plain.chain(collective)).map(|(number, (kind, shape, letters, stem, form))| {
        let more = match form {
            Form::Plain => "",
            Form::NonBlocking => ".",
            Form::Persistent => ".o",
        };
        let arguments = (letters.len() + more.len()).max(6);
        let letters = (1..).zip(letters.chars().chain(more.chars()));
        let mut signature = letters.fold(Signature::new(number, shape), with_letter);
        let makes_request = form == Form::Persistent || stem.ends_with("_init");
        if makes_request && matches!(shape, shape::MESSAGE..=shape::IDLE) {
            signature.0 |= Signature::PERSISTENT;
        }
        Function { kind, signature, arguments, stem, form }
    })
}

fn with_letter(signature: Signature, (place, letter): (u64, char)) -> Signature {
    let role = match letter {
        'b' => Role::Buffer,
        'c' => Role::Count,
        't' => Role::Type,
        'C' => Role::SecondCount,
        'T' => Role::SecondType,
        'p' => Role::Peer,
        'm' => Role::Communicator,
        'w' => return Signature(signature.with(Role::Communicator, place).0 | Signature::WINDOW),
        'o' => Role::Out,
        _ => return signature,
    };
    signature.with(role, place)
}

impl fmt::Display for Function {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let stem = self.stem;
        match self.form {
            Form::Plain => write!(out, "MPI_{stem}"),
            Form::NonBlocking => {
                write!(
                    out,
                    "MPI_I{}{}",
                    stem.as_bytes()[0].to_ascii_lowercase() as char,
                    &stem[1..]
                )
            }
            Form::Persistent => write!(out, "MPI_{stem}_init"),
        }
    }
}
