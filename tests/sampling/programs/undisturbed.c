/* Checks from inside that being sampled changes nothing that a program can see. */
#include "spin.h"
#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <unistd.h>

static atomic_int done, caught[NSIG];

static void count(int signal) { caught[signal]++; }

FUNCTION void *busy(void *unused) {
    while (!done) SPIN(1);
    return NULL;
}

FUNCTION void waits_are_not_interrupted(void) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, busy, NULL);
    struct epoll_event event;
    for (int epoll = epoll_create1(0), round = 0; round < 40; round++) {
        SPIN(1);
        assert(nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL) == 0);
        assert(poll(NULL, 0, 1) == 0);
        assert(epoll_wait(epoll, &event, 1, 1) == 0);
    }
    done = 1;
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}

FUNCTION void own_timers_fire_as_set(void) {
    signal(SIGPROF, count);
    signal(SIGRTMIN, count);
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN};
    assert(timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) == 0);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 20000000}, NULL);
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_usec = 20000}, NULL);
    while (!caught[SIGPROF] || !caught[SIGRTMIN]) SPIN(10);
    SPIN(40);
    assert(caught[SIGPROF] == 1 && caught[SIGRTMIN] == 1);
}

static void *inherits_full_mask(void *unused) {
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    assert(sigismember(&mask, SIGURG) && sigismember(&mask, SIGPROF));
    return NULL;
}

FUNCTION void the_mask_is_the_programs(void) {
    sigset_t all, before, now;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    assert(!sigismember(&before, SIGURG));
    SPIN(40);
    assert(sigtimedwait(&all, NULL, &(struct timespec){0}) == -1 && errno == EAGAIN);
    pthread_t thread;
    pthread_create(&thread, NULL, inherits_full_mask, NULL);
    pthread_join(thread, NULL);
    sigprocmask(SIG_SETMASK, &before, &now);
    assert(sigismember(&now, SIGURG) && sigismember(&now, SIGPROF));
}

FUNCTION void errno_is_kept(void) {
    *(volatile int *)&errno = EDOM;
    SPIN(40);
    assert(*(volatile int *)&errno == EDOM);
}

FUNCTION void every_handler_is_the_programs(void) {
    struct sigaction old, counting = {.sa_handler = count};
    assert(sigaction(SIGURG, &counting, &old) == 0 && old.sa_handler != count);
    assert(!(old.sa_flags & SA_SIGINFO));
    SPIN(40);
    assert(caught[SIGURG] == 0);
    raise(SIGURG);
    assert(caught[SIGURG] == 1);
    assert(signal(SIGURG, SIG_DFL) == count);
}

FUNCTION void after_resetting_handlers(void) {
    for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
    SPIN(60);
}

int main(void) {
    waits_are_not_interrupted();
    own_timers_fire_as_set();
    the_mask_is_the_programs();
    errno_is_kept();
    every_handler_is_the_programs();
    after_resetting_handlers();
    puts("undisturbed");
}
