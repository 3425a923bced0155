// In each step, `prepare` is serial, and the threads share twice as much work in `solve`.
#include <stdio.h>

enum { STEPS = 4, PARTS = 2 };
static volatile long length = 40000000;

// A chain of dependent operations, whose speed a busy neighbour on the core hardly changes.
#define WORK(x) for (long i = length; i > 0; i--) x = x * 0.999 + 1

__attribute__((noinline)) static double prepare(double x) {
    WORK(x); // the serial section
    return x;
}

__attribute__((noinline)) static double solve(double start) {
    double sum = 0;
#pragma omp parallel for reduction(+ : sum)
    for (int part = 0; part < PARTS; part++) {
        double x = start + part;
        WORK(x);
        sum += x;
    }
    return sum;
}

int main(void) {
    double x = 0;
    for (int step = 0; step < STEPS; step++)
        x = solve(prepare(x));
    printf("%f\n", x);
}
