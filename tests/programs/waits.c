// Waits for half a second in the way that its argument names.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { COUNT = 300, MS = 500, SIZE = 1 << 16 };

static void check(int holds) {
    if (!holds)
        abort();
}

static int listener(struct sockaddr_in *address) {
    *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof *address;
    int server = socket(AF_INET, SOCK_STREAM, 0);
    check(!bind(server, (void *)address, size) && !listen(server, 1));
    check(!getsockname(server, (void *)address, &size));
    return server;
}

// A connection on which nothing comes.
static int connection(void) {
    struct sockaddr_in address;
    listener(&address);
    int client = socket(AF_INET, SOCK_STREAM, 0);
    struct timeval patience = {0, MS * 1000};
    check(!connect(client, (void *)&address, sizeof address));
    check(!setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience));
    return client;
}

static int empty_pipe(void) {
    int ends[2];
    check(!pipe(ends));
    return ends[0];
}

// Among empty pipes, the descriptor at `place` is a connection, a listener, or one more pipe.
static void among_many(const char *call, int place, const char *kind) {
    struct pollfd polled[COUNT];
    struct sockaddr_in address;
    fd_set selected;
    FD_ZERO(&selected);
    int epoll = epoll_create1(0);
    for (int i = 0; i < COUNT; i++) {
        int own = i != place || *kind == 'p' ? empty_pipe() : *kind == 'c' ? connection() : listener(&address);
        polled[i] = (struct pollfd){own, POLLIN, 0};
        FD_SET(own, &selected);
        check(!epoll_ctl(epoll, EPOLL_CTL_ADD, own, &(struct epoll_event){.events = EPOLLIN}));
    }
    // A thread that does no work is taken for a helper, whose waits are sleep.
    while (clock() < CLOCKS_PER_SEC / 50) {
    }
    if (!strcmp(call, "poll"))
        poll(polled, COUNT, MS);
    else if (!strcmp(call, "select"))
        select(FD_SETSIZE, &selected, 0, 0, &(struct timeval){0, MS * 1000});
    else if (!strcmp(call, "nested"))
        poll(&(struct pollfd){epoll, POLLIN, 0}, 1, MS);
    else
        epoll_wait(epoll, &(struct epoll_event){0}, 1, MS);
}

#ifdef __x86_64__
// As a 32-bit program calls the kernel. Pointers must lie in the low 4 GiB.
static void call_32(long number, long a, long b, long c, long d) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(a), "c"(b), "d"(c), "S"(d) : "memory", "r8", "r9", "r10", "r11");
}

static void as_32_bit(const char *call) {
    int *low = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
    while (clock() < CLOCKS_PER_SEC / 50) {
    }
    if (!strcmp(call, "futex")) {
        low[0] = 2, low[2] = MS * 1000000;
        call_32(240, (long)low, FUTEX_WAIT, 2, (long)(low + 1));
    } else {
        low[0] = connection(), low[1] = (long)(low + 8), low[2] = 1;
        call_32(102, 10, (long)low, 0, 0); // socketcall(SYS_RECV)
    }
}
#endif

// Two processes take turns as fast as they can, and then one waits for the network.
static void after_storm(void) {
    int there[2], back[2], client = connection();
    char byte = 0;
    check(!pipe(there) && !pipe(back));
    if (!fork()) {
        close(there[1]);
        while (read(there[0], &byte, 1) == 1)
            check(write(back[1], &byte, 1) == 1);
        _exit(0);
    }
    for (int i = 0; i < 20000; i++)
        check(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
    check(write(there[1], &byte, 1) == 1);
    recv(client, &byte, 1, 0);
}

// The child is stopped within a read from the network.
static void stopped(void) {
    int client = connection(), child = fork();
    if (!child) {
        while (clock() < CLOCKS_PER_SEC / 50) {
        }
        // The child stops on its way out of the call, as it would if another process stopped it.
        timer_t timer;
        check(!timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGSTOP}, &timer));
        check(!timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 20000000}, 0));
        recv(client, &(char){0}, 1, 0);
        _exit(0);
    }
    waitpid(child, 0, WUNTRACED);
    usleep(MS * 1000);
    kill(child, SIGKILL);
    waitpid(child, 0, 0);
}

// Waits for a timer, while a read from a pipe is pending and never completes.
static void in_io_uring(void) {
    struct io_uring_params setup = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &setup);
    check(ring >= 0);
    char byte, *queue = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
    *entry = (struct io_uring_sqe){.opcode = IORING_OP_READ, .fd = empty_pipe(), .addr = (long)&byte, .len = 1};
    *(unsigned *)(queue + setup.sq_off.tail) = 1;
    struct io_uring_getevents_arg until = {.ts = (long)&(struct timespec){0, MS * 1000000}};
    syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG, &until, sizeof until);
}

static void on_file(const char *way, const char *path) {
    int file = open(path, O_RDONLY);
    check(file >= 0);
    if (!strcmp(way, "fault"))
        (void)*(volatile char *)mmap(0, SIZE, PROT_READ, MAP_SHARED, file, 0);
    else if (!strcmp(way, "populate"))
        check(mmap(0, SIZE, PROT_READ, MAP_SHARED | MAP_POPULATE, file, 0) != MAP_FAILED);
    else
        check(sendfile(memfd_create("copy", 0), file, 0, 4096) > 0);
}

int main(int argc, char **argv) {
    if (argc == 4)
        among_many(argv[1], atoi(argv[2]), argv[3]);
#ifdef __x86_64__
    else if (!strcmp(argv[1], "32-bit"))
        as_32_bit(argv[2]);
#endif
    else if (argc == 3)
        on_file(argv[1], argv[2]);
    else if (!strcmp(argv[1], "storm"))
        after_storm();
    else if (!strcmp(argv[1], "io_uring"))
        in_io_uring();
    else
        stopped();
}
