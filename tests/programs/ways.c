// Each argument names one way of being on the stack, or of waiting.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))
// Placed after a call, this keeps the compiler from turning the call into a jump.
#define STAY() __asm__ volatile("" ::: "memory")

FRAME double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

// Spins for 0.2 s of CPU time.
FRAME void burn(void) {
    for (double end = seconds(CLOCK_THREAD_CPUTIME_ID) + 0.2; seconds(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (volatile int i = 0; i < 100000; i++) {}
}

FRAME void handler(int number) {
    (void)number;
    burn();
    STAY();
}

FRAME void interrupted(int flags) {
    static char other[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = other, .ss_size = sizeof other}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
    raise(SIGUSR1);
}

FRAME int compare(const void *a, const void *b) {
    burn();
    return *(const int *)a - *(const int *)b;
}

FRAME void recurse(int depth, size_t bytes) {
    volatile char room[bytes];
    room[0] = 0;
    if (depth > 1)
        recurse(depth - 1, bytes);
    else
        burn();
    (void)room[0];
}

FRAME void *in_thread(void *nothing) {
    burn();
    return nothing;
}

#define WAY(name) FRAME void by_##name(void)

WAY(signal) { interrupted(0); STAY(); }
WAY(signal_stack) { interrupted(SA_ONSTACK); STAY(); }
WAY(callback) { qsort((int[]){2, 1}, 2, sizeof(int), compare); }
WAY(recursion) { recurse(300, 1); STAY(); }
WAY(large_frames) { recurse(4, 1 << 20); recurse(4, 1 << 20); STAY(); }

WAY(vdso) {
    for (double end = seconds(CLOCK_THREAD_CPUTIME_ID) + 0.2; seconds(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (int i = 0; i < 10000; i++)
            seconds(CLOCK_MONOTONIC_COARSE);
}

WAY(plugin) {
    void *library = dlopen("./plugin", RTLD_NOW);
    ((int (*)(void (*)(void)))dlsym(library, "from_plugin"))(burn);
    dlclose(library);
}

WAY(openmp) {
#pragma omp parallel num_threads(2)
    {
        burn();
        STAY();
    }
    STAY();
}

WAY(thread) {
    pthread_t thread;
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
}

WAY(fork) {
    if (fork() == 0) {
        burn();
        _exit(0);
    }
    wait(NULL);
}

// Calls its argument. It has a frame pointer, as a JIT's code does, and no unwind table.
extern const char undescribed_start[], undescribed_end[];
void undescribed(void (*)(void));
__asm__(".text\n.type undescribed, %function\nundescribed:\nundescribed_start:\n"
#ifdef __x86_64__
        "push %rbp\nmov %rsp, %rbp\ncall *%rdi\npop %rbp\nret\n"
#else
        "stp x29, x30, [sp, #-16]!\nmov x29, sp\nblr x0\nldp x29, x30, [sp], #16\nret\n"
#endif
        "undescribed_end:\n.size undescribed, . - undescribed");

WAY(assembly) { undescribed(burn); STAY(); }

// Prints the name of its perf map file.
WAY(jit) {
    size_t size = undescribed_end - undescribed_start;
    char name[64], *code = mmap(NULL, size, PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANON, -1, 0);
    memcpy(code, undescribed_start, size);
    __builtin___clear_cache(code, code + size);
    sprintf(name, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(name, "w");
    fprintf(map, "%lx %zx Script.compiled method\n", (unsigned long)code, size);
    fclose(map);
    puts(name);
    ((void (*)(void (*)(void)))code)(burn);
    STAY();
}

// Each of these two prints how long it slept.
FRAME void nap(int count, int microseconds) {
    double start = seconds(CLOCK_MONOTONIC) - seconds(CLOCK_THREAD_CPUTIME_ID);
    while (count--)
        usleep(microseconds);
    printf("%f\n", seconds(CLOCK_MONOTONIC) - seconds(CLOCK_THREAD_CPUTIME_ID) - start);
}

WAY(long_nap) { nap(1, 600000); STAY(); }
WAY(short_naps) { nap(2000, 200); STAY(); }

// Says that it is ready, and waits for a line or the end of its input.
WAY(input) {
    puts("ready");
    fflush(stdout);
    getchar();
    STAY();
}

int main(int count, char **words) {
    for (int at = 1; at < count; at++) {
        char name[64];
        snprintf(name, sizeof name, "by_%s", words[at]);
        ((void (*)(void))dlsym(RTLD_DEFAULT, name))();
    }
}
