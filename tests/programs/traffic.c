// traffic [plain]
//
// Four ranks move known amounts in every way, and each writes its calls to `calls.RANK`: a line
// has the function, and then the bytes and the peer's world rank (-1 for none) of each message.
// `plain` leaves out what Open MPI's own monitoring miscounts. traffic.F90 makes the same calls.
#include <mpi.h>
#include <stdio.h>

#include "hold.h"

#define WORLD MPI_COMM_WORLD
// The count of a receive is only a bound, so without a status its call does not tell its size.
#define UNKNOWN -1
// Makes a call that moves nothing, or one message.
#define CALL(function, ...) (function(__VA_ARGS__), fputs(#function "\n", call_log))
#define MOVE(bytes, peer, function, ...) \
    (function(__VA_ARGS__), fprintf(call_log, #function " %d %d\n", bytes, peer))

static FILE *call_log;
static double out[1 << 17], in[1 << 17];
static int rank, left, right;
static MPI_Request requests[8];
static MPI_Status statuses[8];

static void blocking(void) {
    // Every pair has its own size and number of messages.
    for (int from = 0; from < 4; from++)
        for (int to = 0; to < 4; to++)
            for (int round = 0, n = 100 * from + 7 * to; from != to && round <= to; round++) {
                if (rank == from)
                    MOVE(4 * n, to, MPI_Send, out, n, MPI_INT, to, 0, WORLD);
                if (rank == to)
                    MOVE(4 * n, from, MPI_Recv, in, n, MPI_INT, from, 0, WORLD, statuses);
            }

    static char buffer[4096];
    void *detached;
    int size;
    MOVE(UNKNOWN, left, MPI_Irecv, in, 1 << 17, MPI_DOUBLE, left, 1, WORLD, requests);
    MOVE(1 << 20, right, MPI_Ssend, out, 1 << 17, MPI_DOUBLE, right, 1, WORLD);
    CALL(MPI_Wait, requests, statuses);
    MOVE(UNKNOWN, left, MPI_Irecv, in, 0, MPI_BYTE, left, 2, WORLD, requests);
    CALL(MPI_Barrier, WORLD);
    MOVE(0, right, MPI_Rsend, out, 0, MPI_BYTE, right, 2, WORLD);
    CALL(MPI_Wait, requests, statuses);
    MPI_Buffer_attach(buffer, sizeof buffer);
    MOVE(1023, right, MPI_Bsend, out, 1023, MPI_BYTE, right, 3, WORLD);
    MOVE(UNKNOWN, left, MPI_Recv, in, 1023, MPI_BYTE, left, 3, WORLD, MPI_STATUS_IGNORE);
    MPI_Buffer_detach(&detached, &size);
}

static void nonblocking(void) {
    MOVE(UNKNOWN, left, MPI_Irecv, in, 128, MPI_DOUBLE, left, 4, WORLD, &requests[0]);
    MOVE(UNKNOWN, right, MPI_Irecv, in + 128, 1, MPI_BYTE, right, 5, WORLD, &requests[1]);
    MOVE(UNKNOWN, rank, MPI_Irecv, in + 129, 3, MPI_INT, rank, 6, WORLD, &requests[2]);
    MOVE(1024, right, MPI_Isend, out, 128, MPI_DOUBLE, right, 4, WORLD, &requests[3]);
    MOVE(1, left, MPI_Issend, out, 1, MPI_BYTE, left, 5, WORLD, &requests[4]);
    MOVE(12, rank, MPI_Isend, out, 3, MPI_INT, rank, 6, WORLD, &requests[5]);
    CALL(MPI_Waitall, 6, requests, statuses);
}

static void persistent(void) {
    MPI_Recv_init(in, 50, MPI_INT, left, 7, WORLD, &requests[0]);
    MPI_Recv_init(in + 50, 9, MPI_DOUBLE, right, 8, WORLD, &requests[1]);
    MPI_Send_init(out, 50, MPI_INT, right, 7, WORLD, &requests[2]);
    MPI_Ssend_init(out, 9, MPI_DOUBLE, left, 8, WORLD, &requests[3]);
    for (int round = 0; round < 3; round++) {
        MPI_Startall(4, requests);
        fprintf(call_log, "MPI_Startall 200 %d 72 %d\n", right, left);
        CALL(MPI_Waitall, 4, requests, statuses);
    }
    for (int n = 0; n < 4; n++)
        MPI_Request_free(&requests[n]);

    // These reuse the handles: what was a send may now be a receive.
    MPI_Send_init(out, 5, MPI_INT, left, 9, WORLD, &requests[0]);
    MPI_Recv_init(in, 5, MPI_INT, right, 9, WORLD, &requests[1]);
    for (int round = 0; round < 2; round++) {
        CALL(MPI_Start, &requests[1]);
        MOVE(20, left, MPI_Start, &requests[0]);
        CALL(MPI_Waitall, 2, requests, statuses);
    }
    for (int n = 0; n < 2; n++)
        MPI_Request_free(&requests[n]);
}

static void wildcards(void) {
    // The buffer is larger than any of the messages.
    if (rank > 0)
        MOVE(40 * rank, 0, MPI_Send, out, 10 * rank, MPI_INT, 0, 10 + rank, WORLD);
    for (int from = 1; rank == 0 && from < 4; from++)
        MOVE(40 * from, from, MPI_Recv, in, 999, MPI_INT, MPI_ANY_SOURCE, 10 + from, WORLD, statuses);

    CALL(MPI_Send, out, 11, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    CALL(MPI_Recv, in, 11, MPI_INT, MPI_PROC_NULL, 0, WORLD, statuses);
    // A shift with open ends.
    int from = rank > 0 ? left : MPI_PROC_NULL;
    if (rank < 3)
        MOVE(52, right, MPI_Sendrecv, out, 13, MPI_INT, right, 14, in, 99, MPI_INT, from, 14, WORLD, statuses);
    else
        CALL(MPI_Sendrecv, out, 13, MPI_INT, MPI_PROC_NULL, 14, in, 99, MPI_INT, from, 14, WORLD, statuses);
    MOVE(136, left, MPI_Sendrecv_replace, in, 17, MPI_DOUBLE, left, 15, right, 15, WORLD, statuses);
}

// Sends two items of `type`, which holds this many bytes, and frees the type so that its handle is
// reused.
static void shift_type(MPI_Datatype type, int bytes) {
    MPI_Type_commit(&type);
    MOVE(UNKNOWN, left, MPI_Irecv, in, 2, type, left, 16, WORLD, requests);
    MOVE(2 * bytes, right, MPI_Send, out, 2, type, right, 16, WORLD);
    CALL(MPI_Wait, requests, statuses);
    MPI_Type_free(&type);
}

static void datatypes(void) {
    MPI_Datatype type, inner, many[20];
    MPI_Type_contiguous(5, MPI_INT, &type);
    shift_type(type, 20);
    MPI_Type_vector(7, 3, 10, MPI_DOUBLE, &type);
    shift_type(type, 168);
    MPI_Type_indexed(3, (int[]){1, 2, 4}, (int[]){0, 5, 20}, MPI_INT, &type);
    shift_type(type, 28);
    MPI_Type_create_struct(2, (int[]){3, 2}, (MPI_Aint[]){0, 16}, (MPI_Datatype[]){MPI_BYTE, MPI_DOUBLE}, &inner);
    MPI_Type_create_resized(inner, 0, 64, &type);
    shift_type(type, 19);
    MPI_Type_dup(inner, &type);
    shift_type(type, 19);
    MPI_Type_free(&inner);
    MPI_Type_create_subarray(2, (int[]){10, 10}, (int[]){3, 4}, (int[]){1, 2}, MPI_ORDER_C, MPI_DOUBLE, &type);
    shift_type(type, 96);
    // MPICH keeps all but its first few types elsewhere.
    for (int n = 0; n < 20; n++)
        MPI_Type_contiguous(n + 1, MPI_INT, &many[n]);
    shift_type(many[19], 80);
    for (int n = 0; n < 19; n++)
        MPI_Type_free(&many[n]);
    // A predefined type with a hole.
    MOVE(36, right, MPI_Sendrecv, out, 3, MPI_DOUBLE_INT, right, 17, in, 3, MPI_DOUBLE_INT, left, 17, WORLD, statuses);
}

// Sends to the next rank of `comm`, whose members are these world ranks, and receives from the
// previous.
static void shift_in(MPI_Comm comm, int bytes, int size, const int members[]) {
    int own;
    MPI_Comm_rank(comm, &own);
    int next = (own + 1) % size, previous = (own + size - 1) % size;
    if (members[own] != rank)
        MPI_Abort(WORLD, 1);
    MOVE(UNKNOWN, members[previous], MPI_Irecv, in, bytes, MPI_BYTE, previous, 18, comm, requests);
    MOVE(bytes, members[next], MPI_Send, out, bytes, MPI_BYTE, next, 18, comm);
    CALL(MPI_Wait, requests, statuses);
    MOVE(bytes, members[size - 1], MPI_Bcast, in, bytes, MPI_BYTE, size - 1, comm);
}

static void communicators(int plain) {
    MPI_Comm comm, reversed, grid;
    MPI_Group all, some;
    MPI_Comm_dup(WORLD, &comm);
    shift_in(comm, 301, 4, (int[]){0, 1, 2, 3});
    MPI_Comm_free(&comm);
    MPI_Comm_split(WORLD, rank % 2, -rank, &comm);
    shift_in(comm, 302, 2, (int[]){2 + rank % 2, rank % 2});
    MPI_Comm_free(&comm);
    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    shift_in(reversed, 303, 4, (int[]){3, 2, 1, 0});
    // Equal keys keep the parent's order.
    MPI_Comm_split(reversed, rank == 1 ? MPI_UNDEFINED : 5, 0, &comm);
    if (rank != 1) {
        shift_in(comm, 304, 3, (int[]){3, 2, 0});
        MPI_Comm_free(&comm);
    }
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, (rank + 1) % 4, MPI_INFO_NULL, &comm);
    shift_in(comm, 305, 4, (int[]){3, 0, 1, 2});
    MPI_Comm_free(&comm);

    MPI_Cart_create(reversed, 2, (int[]){2, 2}, (int[]){1, 1}, 0, &grid);
    shift_in(grid, 306, 4, (int[]){3, 2, 1, 0});
    MPI_Cart_sub(grid, (int[]){1, 0}, &comm);
    shift_in(comm, 307, 2, (int[]){2 + rank % 2, rank % 2});
    MPI_Comm_free(&comm);
    MPI_Comm_free(&grid);
    MPI_Comm_free(&reversed);

    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 3, (int[]){3, 0, 1}, &some);
    MPI_Comm_create(WORLD, some, &comm);
    if (rank != 2) {
        shift_in(comm, 308, 3, (int[]){3, 0, 1});
        MPI_Comm_free(&comm);
    }
    // The monitoring takes the library's own messages in this call for the program's.
    if (rank != 2 && !plain) {
        MPI_Comm_create_group(WORLD, some, 19, &comm);
        shift_in(comm, 309, 3, (int[]){3, 0, 1});
        MPI_Comm_free(&comm);
    }
    MPI_Group_free(&some);
    MPI_Group_free(&all);
    shift_in(MPI_COMM_SELF, 310, 1, &rank);
}

static void collectives(void) {
    const int counts[] = {1, 2, 3, 4}, places[] = {0, 10, 20, 30}, own = rank + 1;
    const int same[] = {own, own, own, own};
    const MPI_Datatype none = MPI_DATATYPE_NULL;
    MOVE(800, 1, MPI_Bcast, in, 100, MPI_DOUBLE, 1, WORLD);
    MOVE(88, 2, MPI_Reduce, out, in, 11, MPI_DOUBLE, MPI_SUM, 2, WORLD);
    MOVE(96, -1, MPI_Allreduce, out, in, 12, MPI_DOUBLE, MPI_SUM, WORLD);
    MOVE(52, -1, MPI_Allreduce, MPI_IN_PLACE, in, 13, MPI_INT, MPI_MAX, WORLD);
    MOVE(56, -1, MPI_Scan, out, in, 14, MPI_INT, MPI_SUM, WORLD);
    MOVE(40, -1, MPI_Reduce_scatter, out, in, counts, MPI_INT, MPI_SUM, WORLD);
    MOVE(48, -1, MPI_Reduce_scatter_block, out, in, 3, MPI_INT, MPI_SUM, WORLD);
    MOVE(60, 3, MPI_Gather, out, 15, MPI_INT, in, 15, MPI_INT, 3, WORLD);
    MOVE(64, 0, MPI_Scatter, out, 16, MPI_INT, in, 16, MPI_INT, 0, WORLD);
    MOVE(68, -1, MPI_Allgather, out, 17, MPI_INT, in, 17, MPI_INT, WORLD);
    MOVE(72, -1, MPI_Allgather, MPI_IN_PLACE, 0, none, in, 18, MPI_INT, WORLD);
    MOVE(304, -1, MPI_Alltoall, out, 19, MPI_INT, in, 19, MPI_INT, WORLD);
    MOVE(320, -1, MPI_Alltoall, MPI_IN_PLACE, 0, none, in, 20, MPI_INT, WORLD);
    MOVE(4 * own, 1, MPI_Gatherv, out, own, MPI_INT, in, counts, places, MPI_INT, 1, WORLD);
    MOVE(4 * own, 2, MPI_Scatterv, out, counts, places, MPI_INT, in, own, MPI_INT, 2, WORLD);
    MOVE(4 * own, -1, MPI_Allgatherv, out, own, MPI_INT, in, counts, places, MPI_INT, WORLD);
    MOVE(8 * own, -1, MPI_Allgatherv, MPI_IN_PLACE, 0, none, in, counts, places, MPI_DOUBLE, WORLD);
    MOVE(40, -1, MPI_Alltoallv, out, counts, places, MPI_INT, in, same, places, MPI_INT, WORLD);
    if (rank == 3) {
        MOVE(84, 3, MPI_Gather, MPI_IN_PLACE, 0, none, in, 21, MPI_INT, 3, WORLD);
        MOVE(32, 3, MPI_Scatterv, out, counts, places, MPI_DOUBLE, MPI_IN_PLACE, 0, none, 3, WORLD);
    } else {
        MOVE(84, 3, MPI_Gather, out, 21, MPI_INT, in, 0, none, 3, WORLD);
        MOVE(8 * own, 3, MPI_Scatterv, out, counts, places, none, in, own, MPI_DOUBLE, 3, WORLD);
    }
    MOVE(176, -1, MPI_Iallreduce, out, in, 22, MPI_DOUBLE, MPI_SUM, WORLD, &requests[0]);
    MOVE(92, 2, MPI_Ibcast, in + 22, 23, MPI_INT, 2, WORLD, &requests[1]);
    CALL(MPI_Waitall, 2, requests, statuses);
}

static void one_sided(void) {
    MPI_Win window;
    double *base;
    MPI_Win_allocate(8000, 8, MPI_INFO_NULL, WORLD, &base, &window);
    CALL(MPI_Win_fence, 0, window);
    MOVE(240, right, MPI_Put, out, 30, MPI_DOUBLE, right, 0, 30, MPI_DOUBLE, window);
    MOVE(248, left, MPI_Get, in, 31, MPI_DOUBLE, left, 100, 31, MPI_DOUBLE, window);
    MOVE(256, 0, MPI_Accumulate, out, 32, MPI_DOUBLE, 0, 200, 32, MPI_DOUBLE, MPI_SUM, window);
    CALL(MPI_Win_fence, 0, window);
    MPI_Win_free(&window);
}

int main(int argc, char **argv) {
    int plain = argc > 1;
    char name[32];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    left = (rank + 3) % 4;
    right = (rank + 1) % 4;
    sprintf(name, "calls.%d", rank);
    call_log = fopen(name, "w");
    hold_if_asked(rank);

    blocking();
    nonblocking();
    // The monitoring does not see MPI_Start.
    if (!plain)
        persistent();
    wildcards();
    datatypes();
    communicators(plain);
    collectives();
    one_sided();
    return fclose(call_log) || MPI_Finalize();
}
