// With -DLIBRARY, this is a one-process MPI of no known family. Without, it is a program that uses
// that MPI.
#include <unistd.h>

#ifdef LIBRARY
#define DEFINE(name, parameters, result) \
    int P##name parameters { return result; } \
    int name parameters __attribute__((weak, alias("P" #name)));

DEFINE(MPI_Init, (int *, char ***), 0)
DEFINE(MPI_Comm_rank, (long, int *rank), *rank = 0)
DEFINE(MPI_Send, (void *, int, long, int, int, long), usleep(1000))
DEFINE(MPI_Finalize, (void), 0)
#else
int MPI_Init(int *, char ***), MPI_Send(void *, int, long, int, int, long), MPI_Finalize(void);

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    for (int n = 0; n < 300; n++)
        MPI_Send(&n, 1, 7, 0, 0, 1);
    return MPI_Finalize();
}
#endif
