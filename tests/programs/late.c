// With -DPLUGIN, a library that uses MPI; without, a program that loads it and keeps its symbols
// local, as Python does. Each rank passes 400 bytes to the right 20 times. The first prints which
// of some newer functions its MPI has.
#ifdef PLUGIN
#include <mpi.h>
#include <stdio.h>

// These are declared under other names, since the header may or may not declare them.
extern void isendrecv(void) __asm__("MPI_Isendrecv") __attribute__((weak));
extern void large_send(void) __asm__("MPI_Send_c") __attribute__((weak));
extern void session_init(void) __asm__("MPI_Session_init") __attribute__((weak));

int run(void) {
    int rank, size, out[100] = {0}, in[100];
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == 0)
        printf("%d %d %d\n", !!isendrecv, !!large_send, !!session_init);
    for (int round = 0; round < 20; round++)
        MPI_Sendrecv(out, 100, MPI_INT, (rank + 1) % size, 0, in, 100, MPI_INT, (rank + size - 1) % size, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
#else
#include <dlfcn.h>

int main(void) {
    int (*run)(void) = dlsym(dlopen("./plugin.so", RTLD_NOW | RTLD_LOCAL), "run");
    return run();
}
#endif
