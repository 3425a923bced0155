// plugins LIBRARY...
//
// Loads each library in turn and calls its `work`; one whose name starts with `-` is then unloaded.
// It is those libraries too:
//   -DREAL   starts its MPI, makes a barrier and ends it; with -DEARLY, in its constructor
//   -DSTUB   an MPI for one process, as serial solvers have, and its user
//   -DASKS   prints whether a weak reference or `dlsym` finds an MPI
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#if defined REAL
#include <mpi.h>

#ifdef EARLY
__attribute__((constructor))
#endif
void work(void) {
    printf("real %d\n", MPI_Init(NULL, NULL) || MPI_Barrier(MPI_COMM_WORLD) || MPI_Finalize());
}
#elif defined STUB
int MPI_Init(int *, char ***) { return 1; }
int MPI_Comm_rank(int, int *) { return 0; }
int MPI_Barrier(int) { return 20; }

void work(void) { printf("stub %d\n", MPI_Barrier(0) + MPI_Init(NULL, NULL)); }
#elif defined ASKS
int MPI_Finalize(void) __attribute__((weak));

void work(void) { printf("asks %d %d\n", !!MPI_Finalize, !!dlsym(RTLD_DEFAULT, "MPI_Init")); }
#else
int main(int, char **names) {
    while (*++names) {
        int unloads = **names == '-';
        void *library = dlopen(*names + unloads, RTLD_NOW);
        ((void (*)(void))dlsym(library, "work"))();
        if (unloads)
            dlclose(library);
    }
}
#endif
