// A user's own wrapper, to be preloaded. Each rank prints its calls of MPI_Sendrecv and MPI_Iprobe.
#include <mpi.h>
#include <stdio.h>

static int exchanges, polls;

int MPI_Sendrecv(const void *out, int sent, MPI_Datatype out_type, int to, int out_tag, void *in, int room,
                 MPI_Datatype in_type, int from, int in_tag, MPI_Comm comm, MPI_Status *status) {
    exchanges++;
    return PMPI_Sendrecv(out, sent, out_type, to, out_tag, in, room, in_type, from, in_tag, comm, status);
}

int MPI_Iprobe(int from, int tag, MPI_Comm comm, int *found, MPI_Status *status) {
    polls++;
    return PMPI_Iprobe(from, tag, comm, found, status);
}

int MPI_Finalize(void) {
    printf("%d %d\n", exchanges, polls);
    return PMPI_Finalize();
}
