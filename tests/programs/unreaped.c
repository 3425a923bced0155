// Children that nobody reaps, and a kernel that seems to refuse perf events.
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

// unreaped ignore|nowait|reap CHILDREN MILLISECONDS: each child spins for so long, all at once, and
// then prints its time in run queues, in nanoseconds.
int main(int argc, char **argv) {
    if (!strcmp(argv[1], "without-perf")) return without_perf(argv + 2);
    if (argc != 4) return 2;
    struct sigaction action = {.sa_handler = strcmp(argv[1], "ignore") ? SIG_DFL : SIG_IGN};
    action.sa_flags = strcmp(argv[1], "nowait") ? 0 : SA_NOCLDWAIT;
    sigaction(SIGCHLD, &action, 0);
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
