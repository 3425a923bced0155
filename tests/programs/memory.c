// Uses memory in known ways. Each argument is a step, and a block is 200 MiB.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static const size_t BLOCK = 200u << 20;

static char *take(size_t bytes, int sharing) {
    char *block = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | sharing, -1, 0);
    if (block == MAP_FAILED) exit(1);
    madvise(block, bytes, MADV_NOHUGEPAGE);
    return memset(block, 1, bytes);
}

static void spike(size_t bytes) { munmap(take(bytes, MAP_PRIVATE), bytes); }

static void reap(void) {
    while (wait(0) > 0) {}
}

static void *nap(void *unused) {
    sleep(2);
    return unused;
}

// Four children have the parent's block for a while, and write to it if `writes`.
static void family(int sharing, int writes) {
    char *block = take(BLOCK, sharing);
    for (int i = 0; i < 4; i++)
        if (!fork()) {
            if (writes) memset(block, 2, BLOCK);
            nap(0);
            _exit(0);
        }
    reap();
}

// Three children have a block each at one moment.
static void together(void) {
    pthread_barrier_t *all = (void *)take(sizeof *all, MAP_SHARED);
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(all, &shared, 3);
    for (int i = 0; i < 3; i++)
        if (!fork()) {
            take(BLOCK, MAP_PRIVATE);
            pthread_barrier_wait(all);
            _exit(0);
        }
    reap();
}

// Fills the page cache with two blocks of a sparse file, through a mapping that it then drops.
static void map_file(void) {
    int file = open(".", O_TMPFILE | O_RDWR, 0600);
    if (file < 0 || ftruncate(file, 2 * BLOCK)) exit(1);
    volatile char *pages = mmap(0, 2 * BLOCK, PROT_READ, MAP_SHARED, file, 0);
    for (size_t at = 0; at < 2 * BLOCK; at += 4096) (void)pages[at];
    munmap((void *)pages, 2 * BLOCK);
    close(file);
}

// Four children fill a shared block in turn. The parent keeps it, and never touches it.
static void filled_by_workers(void) {
    char *block = mmap(0, BLOCK, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | MAP_SHARED, -1, 0);
    for (int i = 0; i < 4; i++) {
        if (!fork()) {
            memset(block + i * (BLOCK / 4), 1, BLOCK / 4);
            usleep(100000);
            _exit(0);
        }
        reap();
    }
    nap(0);
}

// Holds a block in a file that it never maps.
static void write_to_memory(void) {
    static char piece[1 << 20];
    int file = memfd_create("block", 0);
    for (size_t at = 0; at < BLOCK; at += sizeof piece)
        if (write(file, piece, sizeof piece) < 0) exit(1);
    nap(0);
}

int main(int argc, char **argv) {
    for (int at = 1; at < argc; at++) {
#define STEP(name) if (!strcmp(argv[at], name))
        STEP("hold") take(BLOCK, MAP_PRIVATE);
        STEP("spike") spike(BLOCK);
        STEP("double-spike") spike(2 * BLOCK);
        STEP("populate") munmap(take(BLOCK, MAP_PRIVATE | MAP_POPULATE), BLOCK);
        STEP("memfd") write_to_memory();
        STEP("filled") filled_by_workers();
        STEP("fork") family(MAP_PRIVATE, 0);
        STEP("shared") family(MAP_SHARED, 1);
        STEP("copies") family(MAP_PRIVATE, 1);
        STEP("together") together();
        STEP("file") map_file();
        STEP("vfork") {
            take(BLOCK, MAP_PRIVATE);
            if (!vfork()) {
                nap(0);
                _exit(0);
            }
        }
        STEP("leader") {
            pthread_t thread;
            take(BLOCK, MAP_PRIVATE);
            pthread_create(&thread, 0, nap, 0);
            pthread_exit(0);
        }
        STEP("child-spike") {
            if (!fork()) _exit(execl(argv[0], argv[0], "spike", NULL));
            reap();
        }
        STEP("pause") {
            puts("paused");
            fflush(stdout);
            getchar();
        }
    }
}
