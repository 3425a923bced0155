// steps WORD...
//
// Each rank takes these steps in order, and then finalizes:
//   init       MPI_Init_thread
//   hold       writes its pid to `held.RANK`, and sleeps until there is a file `go`
//   stall      the same, but only rank 0 sleeps
//   barrier    MPI_Barrier
//   ring=N     passes 400 bytes to the right N times, and checks what comes from the left
//   threads=N  thread t of four sends N messages of 4 << t bytes to the right
//   nested=N   N times, makes calls inside which other calls are made
//   poll=US    rank 1 polls, with such pauses, for a message that rank 0 sends after 2 s; it
//              prints the number of polls and their CPU time
//   rest=MS    rank 0 sleeps so long
//   misses=N   polls N times for a message that never comes
//   busy=MS    sends itself messages for so much CPU time
//   fork       goes on in a child, for which it waits
//   crash      rank 1 aborts
//   kill       rank 1 is ended by SIGKILL
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "hold.h"

#define WORLD MPI_COMM_WORLD

static int rank, left, right, number;

static void ring(void) {
    int out[100] = {0}, in[100];
    for (int round = 0; round < number; round++) {
        out[99] = 1000 * round + rank;
        MPI_Sendrecv(out, 100, MPI_INT, right, 0, in, 100, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
        if (in[99] != 1000 * round + left)
            MPI_Abort(WORLD, 1);
    }
}

static void *thread(void *index) {
    int tag = (long)index, out[8] = {0}, in[8];
    MPI_Status status;
    MPI_Request *requests = calloc(number, sizeof *requests);
    for (int n = 0; n < number; n++)
        MPI_Isend(out, 1 << tag, MPI_INT, right, tag, WORLD, &requests[n]);
    for (int n = 0; n < number; n++)
        MPI_Recv(in, 1 << tag, MPI_INT, left, tag, WORLD, &status);
    for (int n = 0; n < number; n++)
        MPI_Wait(&requests[n], MPI_STATUS_IGNORE);
    free(requests);
    return NULL;
}

static void threads(void) {
    pthread_t all[4];
    for (long n = 0; n < 4; n++)
        pthread_create(&all[n], NULL, thread, (void *)n);
    for (int n = 0; n < 4; n++)
        pthread_join(all[n], NULL);
}

// As a profiling library would wrap it.
int MPI_Barrier(MPI_Comm comm) { return PMPI_Barrier(comm); }

static int query(void *calls, MPI_Status *status) {
    ++*(int *)calls;
    status->MPI_ERROR = MPI_SUCCESS;
    return MPI_Barrier(MPI_COMM_SELF);
}

static int release(void *) { return MPI_SUCCESS; }
static int cancel(void *, int) { return MPI_SUCCESS; }

static void nested(void) {
    int queries = 0;
    for (int n = 0; n < number; n++) {
        MPI_Request request;
        MPI_Status status;
        MPI_Grequest_start(query, release, cancel, &queries, &request);
        MPI_Grequest_complete(request);
        MPI_Wait(&request, &status);
        // Open MPI hands an empty one on to MPI_Sendrecv.
        MPI_Sendrecv_replace(&queries, 0, MPI_INT, right, 0, left, 0, WORLD, &status);
        MPI_Barrier(WORLD);
    }
    if (queries < number)
        MPI_Abort(WORLD, 1);
}

static void polls(void) {
    long count = 0;
    if (rank == 0) {
        sleep(2);
        MPI_Send(&count, 1, MPI_LONG, 1, 0, WORLD);
    } else if (rank == 1) {
        clock_t start = clock();
        for (int found = 0; !found; count++) {
            MPI_Iprobe(0, 0, WORLD, &found, MPI_STATUS_IGNORE);
            if (number)
                usleep(number);
        }
        printf("%ld %f\n", count, (double)(clock() - start) / CLOCKS_PER_SEC);
        MPI_Recv(&count, 1, MPI_LONG, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
}

static void misses(void) {
    for (int n = 0, found; n < number; n++)
        MPI_Iprobe(left, 99, WORLD, &found, MPI_STATUS_IGNORE);
}

static void busy(void) {
    int out[100] = {0}, in[100];
    for (clock_t end = clock() + number * (CLOCKS_PER_SEC / 1000); clock() < end;)
        for (int n = 0; n < 1000; n++)
            MPI_Sendrecv(out, 100, MPI_INT, 0, 0, in, 100, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
}

int main(int, char **words) {
    while (*++words) {
        char *word = strsep(words, "=");
        number = *words ? atoi(*words) : 0;
        if (!strcmp(word, "init")) {
            int size, level;
            MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
            MPI_Comm_rank(WORLD, &rank);
            MPI_Comm_size(WORLD, &size);
            left = (rank + size - 1) % size;
            right = (rank + 1) % size;
        } else if (!strcmp(word, "hold")) {
            hold(rank, 1);
        } else if (!strcmp(word, "stall")) {
            hold(rank, rank == 0);
        } else if (!strcmp(word, "barrier")) {
            MPI_Barrier(WORLD);
        } else if (!strcmp(word, "ring")) {
            ring();
        } else if (!strcmp(word, "threads")) {
            threads();
        } else if (!strcmp(word, "nested")) {
            nested();
        } else if (!strcmp(word, "poll")) {
            polls();
        } else if (!strcmp(word, "rest")) {
            usleep(rank == 0 ? 1000 * number : 0);
        } else if (!strcmp(word, "misses")) {
            misses();
        } else if (!strcmp(word, "busy")) {
            busy();
        } else if (!strcmp(word, "fork")) {
            int status;
            if (fork())
                return wait(&status) < 0 || status;
        } else if (!strcmp(word, "crash")) {
            if (rank == 1)
                abort();
        } else if (!strcmp(word, "kill")) {
            if (rank == 1)
                raise(SIGKILL);
        } else {
            return 2;
        }
    }
    return MPI_Finalize();
}
