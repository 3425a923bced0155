// No error handler at all: a reduction's callback throws.
#include <mpi.h>
#include <cstdio>
#include <stdexcept>
#include "harm.h"
static void op(void *, void *, int *, MPI_Datatype *) { throw std::overflow_error("sum"); }
int main(int c, char **v) {
    MPI_Init(&c, &v);
    after_init();
    MPI_Op o;
    MPI_Op_create(op, 1, &o);
    int a = 1, b = 2;
    try {
        MPI_Allreduce(&a, &b, 1, MPI_INT, o, MPI_COMM_WORLD);
        MPI_Reduce_local(&a, &b, 1, MPI_INT, o);
    } catch (std::exception &e) {
        puts("caught");
    }
    call_from_deeper();
    puts("OK");
    MPI_Finalize();
}
