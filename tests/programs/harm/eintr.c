// No signal handlers. The main thread waits; another thread loads MPI.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <errno.h>
#include <signal.h>
#include <unistd.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include "../hold.h"
static void *t(void *l) {
    usleep(200000);
    if (!dlopen(l, RTLD_NOW))
        puts(dlerror());
    return 0;
}
int main(int c, char **v) {
    pthread_t h;
    hold_if_asked(0);
    pthread_create(&h, 0, t, c > 2 ? v[2] : "libmpi.so.40");
    int r;
    if (v[1][0] == 'e') {
        struct epoll_event e;
        r = epoll_wait(epoll_create1(0), &e, 1, 800);
    } else if (v[1][0] == 's') {
        sigset_t s;
        sigemptyset(&s);
        sigaddset(&s, SIGUSR1);
        struct timespec d = {0, 800000000};
        r = sigtimedwait(&s, 0, &d);
    } else {
        int p[2];
        socketpair(AF_UNIX, SOCK_STREAM, 0, p);
        struct timeval d = {0, 800000};
        setsockopt(p[0], SOL_SOCKET, SO_RCVTIMEO, &d, sizeof d);
        char b;
        r = read(p[0], &b, 1);
    }
    int bad = r < 0 && errno == EINTR;
    puts(bad ? "WRONG: EINTR" : "OK");
    return bad;
}
