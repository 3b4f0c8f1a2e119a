/* What the programs of these tests share. Each takes the name of a case as its first argument. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <roctx.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) \
  ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(99)))
#define CASE(name) if (!strcmp(argv[1], name))

static inline void ranges(const char *name, long count) {
  while (count-- > 0) {
    roctxRangePushA(name);
    roctxRangePop();
  }
}

static inline pthread_t start(void *(*work)(void *), void *argument) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, work, argument) == 0);
  return thread;
}

static inline void say(const char *line) {
  puts(line);
  fflush(stdout);
}

/* Lets the test act before the program goes on. */
static inline void await_file(const char *path) {
  while (access(path, F_OK) != 0) usleep(2000);
}
