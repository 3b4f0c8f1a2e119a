/* Programs that run for long, as far as a test can wait. */
#include "common.h"
#include <time.h>

static void spin(long microseconds) {
  struct timespec start, now;
  clock_gettime(CLOCK_MONOTONIC, &start);
  do clock_gettime(CLOCK_MONOTONIC, &now);
  while ((now.tv_sec - start.tv_sec) * 1000000 + (now.tv_nsec - start.tv_nsec) / 1000 < microseconds);
}

static void serve(long microseconds, long stall) {
  roctxRangePushA("request");
  ranges("parse", 1);
  roctxRangePushA("infer");
  spin(microseconds);
  if (stall) {
    roctxRangePushA("reload_weights");
    usleep(stall);
    roctxRangePop();
  }
  roctxRangePop();
  roctxRangePop();
}

static void *work(void *unused) {
  ranges("in thread", 2);
  return unused;
}

static void *beat(void *unused) {
  for (;;) ranges("heartbeat", 1), usleep(5000);
  return unused;
}

int main(int argc, char **argv) {
  CASE("stall") {
    roctxRangePushA("serve");
    for (long step = 1; step <= 100000; step++) serve(10, step == 61234 ? 700000 : 0);
    roctxRangePop();
  }
  CASE("stalls") {
    for (long step = 1; step <= 4; step++) serve(0, 300000);
  }
  CASE("heartbeat") {
    start(beat, NULL);
    for (long step = 1; step <= 60; step++) serve(5000, step == 50 ? 1500000 : 0);
  }
  CASE("churn") {
    for (long round = 0; round < 300; round++) {
      char name[32];
      for (int i = 0; i < 20; i++) {
        sprintf(name, "job %ld", 20 * round + i);
        ranges(name, 1);
      }
      pthread_join(start(work, NULL), NULL);
      if (fork() == 0) ranges("in child", 1), exit(0);
      wait(NULL);
      usleep(3000);
    }
  }
  CASE("long-names") {
    for (long number = 0; number < 3000; number++) {
      char name[1000] = {0};
      for (int i = 0; i < 999; i++) name[i] = 'a' + rand() % 26;
      ranges(name, 1);
      ranges("short", 10);
      if (number % 10 == 0) usleep(3000);
    }
    for (int i = 0; i < 3; i++) serve(0, 20000);
  }
  CASE("forever") {
    for (long step = 1;; step++) {
      serve(0, 0);
      usleep(200);
      if (step == 100) say("serving");
    }
  }
  CASE("crash") {
    for (long step = 0; step < 50; step++) serve(0, 0);
    roctxRangePushA("doomed");
    raise(SIGSEGV);
  }
  CASE("worker") {
    if (fork() == 0) ranges("doomed", 1), usleep(200000), abort();
    /* Like a launcher that looks at its workers only now and then. */
    usleep(900000);
    wait(NULL);
  }
  CASE("flood") {
    for (int round = 0; round < 60; round++) {
      char name[2000];
      for (int i = 0; i < 100; i++) {
        sprintf(name, "%01900d", 100 * round + i);
        ranges(name, 1);
      }
      usleep(2000);
    }
    /* What is left is the program's to use. */
    FILE *file = fopen("out/result", "w");
    CHECK(file && fprintf(file, "%0100000d", 1) > 0 && fclose(file) == 0);
  }
  return argc < 2;
}
