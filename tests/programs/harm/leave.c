// leave WAY
//
// Leaves a call otherwise than by its one return:
//   signal   a signal's handler jumps out of a blocked MPI_Recv
//   longjmp  an error handler jumps out of MPI_Send
//   exit     a thread exits in a callback of MPI_Wait
//   cancel   a thread is cancelled there
//   fork     the callback forks, and both processes return
// Build it with -fexceptions, so that a thread's cleanup depends on unwinding through the call.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "harm.h"

static const char *way;
static sigjmp_buf way_out;
static sem_t inside;
static pid_t child = -1;

static int is(const char *name) { return !strcmp(way, name); }

// It jumps only out of MPI's own code: the libraries below that may hold locks.
static void on_timer(int, siginfo_t *, void *context) {
    mcontext_t *registers = &((ucontext_t *)context)->uc_mcontext;
#ifdef __aarch64__
    void *code = (void *)registers->pc;
#else
    void *code = (void *)registers->gregs[REG_RIP];
#endif
    Dl_info place;
    if (dladdr(code, &place) && (strstr(place.dli_fname, "/libmpi") || strstr(place.dli_fname, "/libopen-pal")))
        siglongjmp(way_out, 1);
}

static int by_signal(void) {
    static int in, out = 7;
    if (!sigsetjmp(way_out, 1)) {
        struct sigaction action = {.sa_sigaction = on_timer, .sa_flags = SA_SIGINFO};
        struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGALRM, ._sigev_un._tid = gettid()};
        static timer_t timer;
        sigaction(SIGALRM, &action, NULL);
        timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer);
        timer_settime(timer, 0, &(struct itimerspec){{0, 1000000}, {0, 30000000}}, NULL);
        MPI_Recv(&in, 1, MPI_INT, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        return 0;
    }
    signal(SIGALRM, SIG_IGN);
    // The receive is still posted.
    return MPI_Send(&out, 1, MPI_INT, 0, 1, MPI_COMM_WORLD) == MPI_SUCCESS;
}

static void on_error(MPI_Comm *, int *, ...) { longjmp(way_out, 1); }

static int by_longjmp(void) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(on_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    if (setjmp(way_out))
        return 1;
    MPI_Send(NULL, 0, MPI_INT, 99, 0, MPI_COMM_WORLD);
    return 0;
}

static int query(void *, MPI_Status *status) {
    if (is("exit"))
        pthread_exit(PTHREAD_CANCELED);
    sem_post(&inside);
    while (is("cancel"))
        pause();
    if (child < 0)
        child = fork();
    return status->MPI_ERROR = MPI_SUCCESS;
}

static int release(void *) { return MPI_SUCCESS; }
static int cancel(void *, int) { return MPI_SUCCESS; }

static int wait_with_callback(void) {
    MPI_Request request;
    MPI_Status status;
    MPI_Grequest_start(query, release, cancel, NULL, &request);
    MPI_Grequest_complete(request);
    return MPI_Wait(&request, &status);
}

static void clean_up(void *done) { *(int *)done = 1; }

static void *thread(void *cleaned) {
    pthread_cleanup_push(clean_up, cleaned);
    wait_with_callback();
    pthread_cleanup_pop(0);
    return NULL;
}

static int by_ending_a_thread(void) {
    pthread_t other;
    void *result;
    int cleaned = 0;
    pthread_create(&other, NULL, thread, &cleaned);
    if (is("cancel")) {
        sem_wait(&inside);
        pthread_cancel(other);
    }
    pthread_join(other, &result);
    return result == PTHREAD_CANCELED && cleaned;
}

static int by_fork(void) {
    int error = wait_with_callback(), status;
    if (child == 0) {
        // The child is no rank, and this call is not its parent's.
        MPI_Request none = MPI_REQUEST_NULL;
        _exit(error || MPI_Wait(&none, MPI_STATUS_IGNORE));
    }
    return !error && waitpid(child, &status, 0) == child && status == 0;
}

int main(int, char **words) {
    int level;
    way = words[1];
    sem_init(&inside, 0, 0);
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level);
    after_init();
    int is_right = is("signal") ? by_signal() : is("longjmp") ? by_longjmp() : is("fork") ? by_fork() : by_ending_a_thread();
    call_from_deeper();
    MPI_Finalize();
    puts(is_right ? "OK" : "WRONG");
}
