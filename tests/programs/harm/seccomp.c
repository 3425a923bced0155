// seccomp before|after [NUMBER...]
//
// Before or after MPI_Init, installs a filter that kills it at any system call but these. Without
// numbers it only sets `no_new_privs` at that point, so that a trace of it shows which it needs.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "harm.h"

// Whether a run makes these depends on its timing.
static const int OCCASIONAL[] = {SYS_brk,      SYS_clock_nanosleep, SYS_futex,           SYS_madvise,     SYS_mmap,
                                 SYS_mprotect, SYS_munmap,          SYS_restart_syscall, SYS_sched_yield, SYS_exit};

static struct sock_filter filter[1024] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
static unsigned short length = 1;

static void allow(int number) {
    filter[length++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1);
    filter[length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
}

static void confine(char **numbers) {
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (!*numbers)
        return;
    while (*numbers)
        allow(atoi(*numbers++));
    for (size_t n = 0; n < sizeof OCCASIONAL / sizeof *OCCASIONAL; n++)
        allow(OCCASIONAL[n]);
    filter[length++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){length, filter}))
        abort();
}

int main(int, char **words) {
    int is_early = !strcmp(words[1], "before");
    if (is_early)
        confine(words + 2);
    MPI_Init(NULL, NULL);
    if (!is_early)
        confine(words + 2);
    after_init();
    call_from_deeper();
    MPI_Finalize();
    puts("OK");
}
