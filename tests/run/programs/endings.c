#include "common.h"

static volatile sig_atomic_t interrupts;

static void count_interrupt(int signal) { interrupts += signal != 0; }

/* One worker dies of the first Ctrl-C; the other ignores it, and is killed at the second. */
static void workers(void) {
  pid_t pids[2];
  int ready[2];
  char byte;
  CHECK(pipe(ready) == 0);
  for (int index = 0; index < 2; index++) {
    if ((pids[index] = fork()) != 0) continue;
    signal(SIGINT, index ? SIG_IGN : SIG_DFL);
    roctxRangePushA(index ? "stubborn" : "willing");
    CHECK(write(ready[1], "", 1) == 1);
    for (;;) pause();
  }
  signal(SIGINT, count_interrupt);
  ranges("parent", 1);
  CHECK(read(ready[0], &byte, 1) == 1 && read(ready[0], &byte, 1) == 1);
  say("ready");
  while (interrupts < 1) usleep(1000);
  usleep(200000);
  printf("after one: %d\n", interrupts);
  fflush(stdout);
  while (interrupts < 2) usleep(1000);
  kill(pids[1], SIGKILL);
  while (wait(NULL) > 0) continue;
  exit(130);
}

int main(int argc, char **argv) {
  CASE("workers") workers();
  CHECK(argc == 3);
  ranges("work", atol(argv[2]));
  roctxRangePushA("last words");
  CASE("kill") raise(SIGKILL);
  CASE("term") raise(SIGTERM);
  CASE("segv") *(volatile int *)8 = 0;
  CASE("_exit") _exit(7);
  printf("ready %d\n", getpid());
  fflush(stdout);
  await_file("go");
  ranges("more", 2000000);
  say("finished");
}
