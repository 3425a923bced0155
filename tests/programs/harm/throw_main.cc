#include <mpi.h>
#include <cstdio>
#include <stdexcept>
#include "harm.h"
void install();
int main(int c, char **v) {
    MPI_Init(&c, &v);
    after_init();
    install();
    int x = 0;
    try {
        MPI_Send(&x, 1, MPI_INT, 99, 0, MPI_COMM_WORLD);
    } catch (std::exception &e) {
        puts("caught");
    }
    call_from_deeper();
    MPI_Finalize();
    puts("OK");
}
