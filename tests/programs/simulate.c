// The program that the manual's commands measure: each OpenMP thread computes for 40 ms.
#include <time.h>

static double own_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(void) {
#pragma omp parallel
    for (double start = own_seconds(); own_seconds() < start + 0.04;)
        for (volatile int step = 0; step < 100000; step++) {}
}
