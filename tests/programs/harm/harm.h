// Code that the programs here share. Each program is correct, and prints `OK` as its last line.
#include <mpi.h>

#include "../hold.h"

static inline void after_init(void) {
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    hold_if_asked(rank);
}

// Sends itself 30 messages of 4 bytes, from deeper in the stack than any call before. A tool that
// missed the end of that call would take these for calls inside it.
__attribute__((noinline)) static void call_from_deeper(void) {
    volatile char frame[1 << 16];
    frame[0] = 0;
    for (int out = 0, in; out < 30; out++) {
        MPI_Sendrecv(&out, 1, MPI_INT, 0, 0, &in, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
        if (in != out + frame[0])
            abort();
    }
}
