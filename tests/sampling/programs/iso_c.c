/* Uses only what ISO C offers, which glibc provides under other names than POSIX's. */
#include <signal.h>
#include <threads.h>
#include <time.h>

enum { URGENT = 23 };
static volatile sig_atomic_t arrivals;

static void count(int number) { arrivals += number == URGENT; }

__attribute__((noinline)) int in_c11_thread(void *unused) {
  for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 5;)
    for (volatile int spin = 0; spin < 100000; spin++) continue;
  return unused ? 0 : 7;
}

int main(void) {
  thrd_t thread;
  int result = 0;
  signal(URGENT, count);
  if (thrd_create(&thread, in_c11_thread, 0) != thrd_success) return 1;
  thrd_join(thread, &result);
  if (result != 7 || arrivals != 0) return 2;
  /* In this mode a handler is reset by its first signal. */
  raise(URGENT);
  raise(URGENT);
  return arrivals == 1 ? 0 : 3;
}
