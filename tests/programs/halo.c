// halo INSTRUCTIONS STEPS [uneven|threads]
//
// A ring of ranks shares out a fixed number of instructions. After each step a rank swaps 8 KiB
// with both neighbours. With `uneven`, rank r does r + 1 shares; with `threads`, a second thread
// that never calls MPI does half of each rank's work.
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { EDGE = 1024 };

static void *execute(void *instructions) {
    long rounds = *(long *)instructions / 2;
#ifdef __aarch64__
    __asm__ volatile("1: subs %0, %0, #1; b.ne 1b" : "+r"(rounds) : : "cc");
#else
    __asm__ volatile("1: dec %0; jnz 1b" : "+r"(rounds) : : "cc");
#endif
    return NULL;
}

int main(int argc, char **argv) {
    static double edges[2][EDGE], halos[2][EDGE];
    long total = atol(argv[1]), steps = atol(argv[2]);
    int uneven = argc > 3 && !strcmp(argv[3], "uneven");
    int threads = argc > 3 && !strcmp(argv[3], "threads");
    int rank, size, level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int neighbours[2] = {(rank + size - 1) % size, (rank + 1) % size};
    long own = uneven ? total / (size * (size + 1) / 2) * (rank + 1) : total / size;
    pthread_t second;
    if (threads) {
        own /= 2;
        pthread_create(&second, NULL, execute, &own);
    }

    for (long step = 0, each = own / steps; step < steps; step++) {
        MPI_Request requests[4];
        MPI_Status statuses[4];
        execute(&each);
        for (int side = 0; side < 2; side++) {
            int peer = neighbours[side];
            MPI_Irecv(halos[side], EDGE, MPI_DOUBLE, peer, side, MPI_COMM_WORLD, &requests[side]);
            MPI_Isend(edges[side], EDGE, MPI_DOUBLE, peer, !side, MPI_COMM_WORLD, &requests[2 + side]);
        }
        MPI_Waitall(4, requests, statuses);
        MPI_Allreduce(halos[0], edges[0], 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    if (threads)
        pthread_join(second, NULL);
    // Over TCP, MPICH 4.0 hangs if one rank finalizes while another is still in its last call.
    usleep(100000);
    return MPI_Finalize();
}
