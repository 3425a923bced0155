// Lets a test attach to a program at a known point.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// Writes the pid to `held.RANK`. If `sleeps` is set, then sleeps until there is a file `go`.
static inline void hold(int rank, int sleeps) {
    char name[32];
    sprintf(name, "held.%d", rank);
    FILE *file = fopen(name, "w");
    fprintf(file, "%d\n", getpid());
    fclose(file);
    while (sleeps && access("go", F_OK))
        usleep(50000);
}

// Sleeps only if the variable HOLD is set.
static inline void hold_if_asked(int rank) { hold(rank, getenv("HOLD") != NULL); }
