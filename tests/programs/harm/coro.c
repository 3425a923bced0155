// Two coroutines in one thread; each yields from a generalized request's callback inside MPI_Wait.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>
#include "harm.h"
static ucontext_t m, co[2];
static int cur, done[2];
static int q(void *s, MPI_Status *st) {
    MPI_Status_set_elements(st, MPI_BYTE, 0);
    MPI_Status_set_cancelled(st, 0);
    swapcontext(&co[cur], &m);
    return 0;
}
static int f(void *s) { return 0; }
static int k(void *s, int c) { return 0; }
static MPI_Request mk(void) {
    MPI_Request r;
    MPI_Grequest_start(q, f, k, 0, &r);
    MPI_Grequest_complete(r);
    return r;
}
static void a(void) {
    MPI_Request r = mk();
    MPI_Status s;
    MPI_Wait(&r, &s);
    puts("A resumed in A");
    done[0] = 1;
}
static void b(void) {
    MPI_Request r = mk();
    MPI_Status s;
    MPI_Wait(&r, &s);
    puts("B resumed in B");
    done[1] = 1;
}
int main(int c, char **v) {
    setvbuf(stdout, 0, _IONBF, 0);
    MPI_Init(&c, &v);
    after_init();
    int up = c > 1;
    char *st = malloc(2 << 20);
    for (int i = 0; i < 2; i++) {
        getcontext(&co[i]);
        co[i].uc_stack.ss_sp = st + ((up ? i : 1 - i) << 20);
        co[i].uc_stack.ss_size = 1 << 20;
        co[i].uc_link = &m;
        makecontext(&co[i], i ? b : a, 0);
    }
    for (int n = 0; n < 4 && !(done[0] && done[1]); n++) {
        cur = n % 2;
        if (!done[cur])
            swapcontext(&m, &co[cur]);
    }
    call_from_deeper();
    MPI_Finalize();
    puts(done[0] && done[1] ? "OK" : "WRONG");
}
