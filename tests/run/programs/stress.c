/* Mixes threads, forks, signals and kills, and prints how many events were emitted. */
#include "common.h"
#include <setjmp.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <ucontext.h>

static atomic_long *emitted;
static _Atomic roctx_range_id_t handed;

static void on_timer(int signal) {
  ranges(signal ? "handler" : "", 1);
  *emitted += 2;
}

static void start_timer(void (*handler)(int)) {
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
}

static void block_timer(void) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
}

static void burst(unsigned *seed, int may_hand_over) {
  long count = rand_r(seed) % 4000;
  roctxRangePushA("burst");
  ranges("work", count);
  roctxMarkA("mark");
  roctxRangePop();
  *emitted += 2 * count + 3;
  if (!may_hand_over) return;
  roctx_range_id_t earlier = atomic_exchange(&handed, roctxRangeStartA("handed"));
  if (earlier) roctxRangeStop(earlier);
  *emitted += earlier ? 2 : 1;
}

static void *worker(void *argument) {
  unsigned seed = (unsigned long)argument;
  for (int round = 0; round < 30; round++) {
    burst(&seed, 1);
    int ending = rand_r(&seed) % 12;
    if (ending >= 3 || fork() != 0) continue;
    start_timer(on_timer);
    burst(&seed, 0);
    roctxRangePushA("unfinished");
    *emitted += 1;
    block_timer();
    if (ending == 0) _exit(0);
    raise(SIGKILL);
  }
  block_timer();
  return NULL;
}

static void *slow(void *unused) {
  for (int tick = 0; tick < 5; tick++, usleep(100000)) ranges("slow", 1);
  return unused;
}

static sigjmp_buf escape;
static void jump_out(int signal) { siglongjmp(escape, signal); }

enum { STACK_LEN = 128 << 10, SS_AUTODISARM = 1U << 31 };
static ucontext_t in_handler, elsewhere;

static void record_elsewhere(void) {
  for (;; swapcontext(&elsewhere, &in_handler)) on_timer(1);
}

static void switch_context(int signal) { CHECK(signal && swapcontext(&in_handler, &elsewhere) == 0); }

/* The stack is the main thread's, and so lies above this one's. */
static void *interrupted(void *stack) {
  if (stack) CHECK(sigaltstack(&(stack_t){stack, SS_AUTODISARM, STACK_LEN}, NULL) == 0);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, NULL);
  while (*emitted < 400) ranges("work", 1000), handed += 2000;
  block_timer();
  return NULL;
}

static void interrupt_from(char *stack, int is_context) {
  block_timer();
  getcontext(&elsewhere);
  elsewhere.uc_stack = (stack_t){stack, 0, STACK_LEN};
  if (is_context) makecontext(&elsewhere, record_elsewhere, 0);
  void (*handler)(int) = is_context ? switch_context : on_timer;
  start_timer(handler);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
  pthread_join(start(interrupted, is_context ? NULL : stack), NULL);
  *emitted += handed;
}

int main(int argc, char **argv) {
  emitted = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CASE("mix") {
    pthread_t threads[4];
    start_timer(on_timer);
    for (long index = 0; index < 4; index++) threads[index] = start(worker, (char *)(atol(argv[argc - 1]) * 4) + index);
    block_timer();
    for (int index = 0; index < 4; index++) pthread_join(threads[index], NULL);
    while (wait(NULL) > 0) continue;
  }
  CASE("flood") {
    pthread_t thread = start(slow, NULL);
    ranges("flood", 1000000);
    pthread_join(thread, NULL);
    *emitted = 2000010;
  }
  char stack[STACK_LEN];
  CASE("disarmed") interrupt_from(stack, 0);
  CASE("context") interrupt_from(stack, 1);
  CASE("jumps") {
    static volatile int jumps;
    if (sigsetjmp(escape, 1) == 0) start_timer(jump_out);
    while (++jumps < 300)
      for (;;) roctxMarkA("interrupted");
    block_timer();
    ranges("afterwards", 1000);
  }
  printf("%ld\n", *emitted);
}
