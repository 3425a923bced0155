// What `cargo xtask bench mpi` times. Rank 0 prints the figures.
//   calls cost          the nanoseconds of a call, in the best batch of messages to itself
//   calls speed         the rounds of work that take 200 µs
//   calls paced ROUNDS  so much work before each exchange: the median ratio of a batch's time to
//                       that of the next, which makes no calls; and the seconds of all the former
//   calls poll          the nanoseconds of a poll, over 2 s
//   calls watch         every rank prints the times at which it is ready, at which probes appear in
//                       its library, and at which they are gone
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD

static char out[1024], in[1024];
static int rank;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int ascending(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

// The value that this share of them is below.
static double quantile(double *values, int count, double share) {
    qsort(values, count, sizeof *values, ascending);
    return values[(int)(share * count)];
}

__attribute__((noinline)) static void work(long rounds) {
    static volatile double sink;
    double x = sink;
    while (rounds--)
        x = x * 0.999 + 1;
    sink = x;
}

static void cost(void) {
    double times[300];
    for (int batch = 0; batch < 300; batch++) {
        double start = now();
        for (int n = 0; n < 100; n++) {
            MPI_Request request;
            MPI_Irecv(in, 8, MPI_BYTE, rank, 0, WORLD, &request);
            MPI_Send(out, 8, MPI_BYTE, rank, 0, WORLD);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        times[batch] = now() - start;
        // A call that finds no room in the trace would be cheaper.
        usleep(10000);
    }
    printf("%f\n", quantile(times, 300, 0) / 300 * 1e9);
}

static void speed(void) {
    double times[300];
    for (int batch = 0; batch < 300; batch++) {
        double start = now();
        work(100000);
        times[batch] = now() - start;
    }
    printf("%.0f\n", 100000 * 200e-6 / quantile(times, 300, 0.5));
}

// Neighbouring batches meet the same noise, and their ratio cancels it.
static void paced(long rounds) {
    double ratios[500], total = 0;
    for (int batch = 0; batch < 500; batch++) {
        double times[2];
        for (int calling = 0; calling < 2; calling++) {
            MPI_Barrier(WORLD);
            double start = now();
            for (int n = 0; n < 20; n++) {
                work(rounds);
                if (calling)
                    MPI_Sendrecv(out, 1024, MPI_BYTE, !rank, 0, in, 1024, MPI_BYTE, !rank, 0, WORLD, MPI_STATUS_IGNORE);
            }
            times[calling] = now() - start;
        }
        ratios[batch] = times[1] / times[0];
        total += times[1];
    }
    if (rank == 0)
        printf("%f %f\n", quantile(ratios, 500, 0.5), total);
}

static void polls(void) {
    long count = 0;
    double start = now();
    for (int found; count % 1000 || now() < start + 2; count++)
        MPI_Iprobe(rank, 0, WORLD, &found, MPI_STATUS_IGNORE);
    printf("%f\n", (now() - start) / count * 1e9);
}

static void watch(void) {
    char text[16];
    memcpy(text, PMPI_Send, sizeof text);
    MPI_Barrier(WORLD);
    dprintf(1, "ready %f\n", now());
    for (int probed = 0; probed < 2; probed++) {
        while (!!memcmp(text, PMPI_Send, sizeof text) == probed)
            usleep(50000);
        dprintf(1, "%s %f\n", probed ? "detached" : "attached", now());
    }
    // Ranks that finalize would take the CPUs from a collector that is still detaching.
    sleep(5);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    if (!strcmp(argv[1], "cost"))
        cost();
    else if (!strcmp(argv[1], "speed"))
        speed();
    else if (!strcmp(argv[1], "paced"))
        paced(atol(argv[2]));
    else if (!strcmp(argv[1], "poll"))
        polls();
    else
        watch();
    return MPI_Finalize();
}
