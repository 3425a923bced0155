// `heavy` does three times the work of `light`, each in a loop that is inlined into it.
#include <stdio.h>

static volatile long length = 1000000;

static inline double chain(double x, long steps) {
    for (long i = 0; i < steps; i++) // the loop
        x = x * 0.999 + 1;
    return x;
}

__attribute__((noinline)) double heavy(double x) { return chain(x, 3 * length); }
__attribute__((noinline)) double light(double x) { return chain(x, length); }

int main(void) {
    double x = 0;
    for (int round = 0; round < 150; round++)
        x = light(heavy(x));
    printf("%f\n", x);
}
