// What `cargo xtask bench mpi` times. Rank 0 prints the figures.
//   calls cost          the nanoseconds of a call, in the best batch of messages to itself
//   calls cost probed   the same, once there are probes in its library
//   calls poll          the nanoseconds of a poll and of reading a clock, in their best batches
//   calls watch         every rank prints the times at which it is ready, at which probes appear in
//                       its library, and at which they are gone
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

static char out[8], in[8];
static int rank;

static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

// Returns the nanoseconds for each of `count` operations since `start`, or `best` if that is less.
static double least(double best, double start, int count) {
    double time = (now(CLOCK_MONOTONIC) - start) / count * 1e9;
    return time < best ? time : best;
}

// Whether the code of MPI_Send differs from the file. In these libraries, an address of code is
// its offset in the file.
static int is_probed(void) {
    static char text[16];
    static Dl_info library;
    if (!library.dli_fname) {
        dladdr(PMPI_Send, &library);
        int file = open(library.dli_fname, O_RDONLY);
        if (pread(file, text, sizeof text, (char *)PMPI_Send - (char *)library.dli_fbase) < 0)
            abort();
        close(file);
    }
    return !!memcmp(text, PMPI_Send, sizeof text);
}

static void cost(int waits_for_probes) {
    if (waits_for_probes) {
        alarm(60);
        while (!is_probed())
            usleep(10000);
        // The other functions get their probes meanwhile.
        usleep(300000);
    }
    double best = INFINITY;
    for (int batch = 0; batch < 200; batch++) {
        double start = now(CLOCK_MONOTONIC);
        for (int n = 0; n < 100; n++) {
            MPI_Request request;
            MPI_Irecv(in, 8, MPI_BYTE, rank, 0, WORLD, &request);
            MPI_Send(out, 8, MPI_BYTE, rank, 0, WORLD);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        best = least(best, start, 300);
        // A call that finds no room in the trace would be cheaper.
        usleep(2000);
    }
    printf("%f\n", best);
}

// A batch is long enough to have its share of the polls that are timed.
static void polls(void) {
    double poll = INFINITY, clock = INFINITY;
    for (int batch = 0; batch < 100; batch++) {
        double start = now(CLOCK_MONOTONIC);
        for (int n = 0, found; n < 10000; n++)
            MPI_Iprobe(rank, 0, WORLD, &found, MPI_STATUS_IGNORE);
        poll = least(poll, start, 10000);
    }
    for (int batch = 0; batch < 100; batch++) {
        double start = now(CLOCK_MONOTONIC);
        struct timespec time;
        for (int n = 0; n < 10000; n++)
            clock_gettime(CLOCK_MONOTONIC, &time);
        clock = least(clock, start, 10000);
    }
    printf("%f %f\n", poll, clock);
}

static void watch(void) {
    MPI_Barrier(WORLD);
    dprintf(1, "ready %f\n", now(CLOCK_REALTIME));
    for (int probed = 0; probed < 2; probed++) {
        while (is_probed() == probed)
            usleep(50000);
        dprintf(1, "%s %f\n", probed ? "detached" : "attached", now(CLOCK_REALTIME));
    }
    // Ranks that finalize would take the CPUs from a collector that is still detaching.
    sleep(5);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    if (!strcmp(argv[1], "cost"))
        cost(argc > 2);
    else if (!strcmp(argv[1], "poll"))
        polls();
    else
        watch();
    return MPI_Finalize();
}
