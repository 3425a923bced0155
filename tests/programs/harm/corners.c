// corners WHAT
//
// Each of these prints `OK`:
//   freed    on two ranks: a thread frees the communicator on which another waits for any sender
//   restart  starts a persistent send of 1,000,000 bytes ten times, before any is received
//   jump     leaves a call by a jump that the C library does not see, and makes 100 barriers
//   fiber    the same, from another stack 32 KiB below, and then lets that call return
//   spawn    starts a program from a thread with the smallest stack
#define _GNU_SOURCE
#include <limits.h>
#include <mpi.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define APART __attribute__((noinline)) static

static MPI_Comm copy;
static int number;

static void *free_copy(void *nothing) {
    usleep(200000);
    MPI_Comm own = copy;
    MPI_Comm_free(&own);
    MPI_Send(&number, 1, MPI_INT, 1, 0, WORLD);
    return nothing;
}

static void freed(void) {
    pthread_t thread;
    MPI_Status status;
    int in, rank;
    MPI_Comm_dup(WORLD, &copy);
    MPI_Comm_rank(WORLD, &rank);
    if (rank == 1) {
        MPI_Recv(&in, 1, MPI_INT, 0, 0, WORLD, &status);
        MPI_Send(&in, 1, MPI_INT, 0, 0, copy);
        return;
    }
    pthread_create(&thread, NULL, free_copy, NULL);
    MPI_Recv(&in, 1, MPI_INT, MPI_ANY_SOURCE, 0, copy, &status);
    pthread_join(thread, NULL);
}

static void restart(void) {
    static char out[1000000], in[sizeof out], buffer[11 * sizeof out];
    MPI_Request request;
    MPI_Buffer_attach(buffer, sizeof buffer);
    MPI_Bsend_init(out, sizeof out, MPI_BYTE, 0, 0, WORLD, &request);
    for (int n = 0; n < 10; n++) {
        n % 2 ? MPI_Start(&request) : MPI_Startall(1, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    for (int n = 0; n < 10; n++)
        MPI_Recv(in, sizeof in, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
}

static void *outside[5], *inside[5];

APART void jump_to(void **place) { __builtin_longjmp(place, 1); }

static void yield(MPI_Comm *, int *, ...) {
    if (!__builtin_setjmp(inside))
        jump_to(outside);
}

APART void fail(void) {
    MPI_Send(&number, 1, MPI_INT, 99, 0, WORLD);
    exit(MPI_Finalize() || puts("OK") < 0);
}

APART void barriers(void) {
    volatile char frame[256];
    for (size_t at = 0; at < sizeof frame; at++)
        frame[at] = 0;
    for (int n = 0; n < 100; n++)
        MPI_Barrier(WORLD);
}

APART void jump(void) {
    if (!__builtin_setjmp(outside))
        fail();
    barriers();
}

static ucontext_t fibers[2];

APART void lower_fiber(void) {
    if (!__builtin_setjmp(outside))
        setcontext(&fibers[1]);
    barriers();
    jump_to(inside);
}

// The lower stack is the first 64 KiB, and the call fails 32 KiB above that.
static void fiber(void) {
    static char stacks[96 << 10];
    void (*routines[])(void) = {lower_fiber, fail};
    for (int n = 0; n < 2; n++) {
        getcontext(&fibers[n]);
        fibers[n].uc_stack = (stack_t){.ss_sp = stacks + (n << 16), .ss_size = (64 << 10) >> n};
        makecontext(&fibers[n], routines[n], 0);
    }
    setcontext(&fibers[0]);
}

static void *spawn_true(void *nothing) {
    pid_t child;
    if (posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, environ) || wait(&number) != child)
        abort();
    return nothing;
}

static void spawn(void) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN);
    if (pthread_create(&thread, &attributes, spawn_true, NULL) || pthread_join(thread, NULL))
        abort();
}

int main(int, char **words) {
    int level;
    MPI_Errhandler handler;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_create_errhandler(yield, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    const char *names[] = {"freed", "restart", "jump", "fiber", "spawn"};
    void (*routines[])(void) = {freed, restart, jump, fiber, spawn};
    for (int n = 0; n < 5; n++)
        if (!strcmp(words[1], names[n]))
            routines[n]();
    return MPI_Finalize() || puts("OK") < 0;
}
