// optional weak|dlsym
//
// Uses MPI if it is there, as many libraries do.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int MPI_Init(int *, char ***) __attribute__((weak));

int main(int, char **words) {
    int (*init)(int *, char ***) = strcmp(words[1], "weak") ? dlsym(RTLD_DEFAULT, "MPI_Init") : MPI_Init;
    puts(init ? "MPI" : "no MPI");
    return init ? init(NULL, NULL) : 3;
}
