// Children that nobody reaps, and a kernel that seems to refuse perf events.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// Runs a command to which perf_event_open answers as at kernel.perf_event_paranoid=3.
static int without_perf(char **command) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {4, steps};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) return 1;
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 1;
    return execv(command[0], command);
}

static char block[4 << 20];

static void write_block(void) {
    int file = open(".", O_TMPFILE | O_WRONLY, 0600);
    if (write(file, block, sizeof block) < 0 || fsync(file)) exit(1);
}

static void fill_block(void) {
    madvise((void *)((size_t)block & -getpagesize()), sizeof block, MADV_NOHUGEPAGE);
    memset(block, 1, sizeof block);
}

static void nap_20_times(void) {
    for (int i = 0; i < 20; i++) usleep(100);
}

static int in_turn(int children, void (*work)(void)) {
    for (int i = 0; i < children; i++) {
        if (!fork()) {
            work();
            _exit(0);
        }
        wait(0);
        usleep(30000);
    }
    return 7;
}

// unreaped ignore|nowait|reap CHILDREN MILLISECONDS: each child spins for so long, all at once, and
// then prints its time in run queues, in nanoseconds.
// unreaped ignore|nowait|reap CHILDREN write|fill|nap: one child after another does that.
int main(int argc, char **argv) {
    if (!strcmp(argv[1], "without-perf")) return without_perf(argv + 2);
    if (argc != 4) return 2;
    struct sigaction action = {.sa_handler = strcmp(argv[1], "ignore") ? SIG_DFL : SIG_IGN};
    action.sa_flags = strcmp(argv[1], "nowait") ? 0 : SA_NOCLDWAIT;
    sigaction(SIGCHLD, &action, 0);
    if (!strcmp(argv[3], "write")) return in_turn(atoi(argv[2]), write_block);
    if (!strcmp(argv[3], "fill")) return in_turn(atoi(argv[2]), fill_block);
    if (!strcmp(argv[3], "nap")) return in_turn(atoi(argv[2]), nap_20_times);
    for (int i = 0; i < atoi(argv[2]); i++)
        if (!fork()) {
            while (clock() < atol(argv[3]) * (CLOCKS_PER_SEC / 1000)) {}
            unsigned long long queued;
            if (fscanf(fopen("/proc/self/schedstat", "r"), "%*u %llu", &queued) == 1)
                printf("%llu\n", queued);
            return 0;
        }
    while (wait(0) > 0) {}
    return 7;
}
