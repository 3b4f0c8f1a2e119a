#include "common.h"
#include <spawn.h>
#include <sys/syscall.h>

static volatile int stopping;
static pthread_barrier_t all_live;

static void *busy(void *count) {
  for (; !stopping; ++*(long *)count) {
    ranges("parent", 1);
    usleep(50);
  }
  return NULL;
}

static void forks(char *self) {
  long counts[4] = {0};
  pthread_t threads[4];
  for (int index = 0; index < 4; index++) threads[index] = start(busy, &counts[index]);
  for (int index = 0; index < 200; index++) {
    roctxRangePushA("forking");
    if ((index % 5 == 4 ? syscall(SYS_fork) : fork()) == 0) {
      ranges("child", 3);
      CHECK(roctxRangePop() == 0);
      if (index % 4 == 0 && index % 5 != 4) exit(0);
      if (index % 4 == 1) raise(SIGTERM);
      if (index % 4 == 2) execl(self, self, "leaf", "after exec", NULL);
      _exit(0);
    }
    roctxRangePop();
  }
  while (wait(NULL) > 0) continue;
  stopping = 1;
  for (int index = 0; index < 4; index++) pthread_join(threads[index], NULL);
  printf("%ld\n", counts[0] + counts[1] + counts[2] + counts[3]);
}

static void reap(void) {
  int status;
  CHECK(wait(&status) > 0 && status == 0);
}

/* Every way to start a program, most of them with an environment that lacks the runtime. */
static void spawns(char *self) {
  char *only[] = {"ONLY=this", NULL}, command[4096];
  pid_t pid;
  if (vfork() == 0) execve(self, (char *[]){self, "alone", "vfork", NULL}, only), _exit(1);
  reap();
  CHECK(posix_spawn(&pid, self, NULL, NULL, (char *[]){self, "alone", "spawn", NULL}, only) == 0);
  reap();
  if (fork() == 0) execle(self, self, "alone", "execle", "a", "b", "c", "d", NULL, only), _exit(1);
  reap();
  snprintf(command, sizeof command, "LD_PRELOAD=libm.so.6 '%s' leaf shell", self);
  CHECK(system(command) == 0);
  CHECK(execlp("no such program", "", NULL) == -1 && errno == ENOENT);
  clearenv();
  for (int descriptor = 0; descriptor < 1024; descriptor++) close(descriptor);
  ranges("bare", 1);
  if (fork() == 0) ranges("bare child", 1), _exit(0);
  reap();
  execlp(self, self, "leaf", "bare image", NULL);
  _exit(1);
}

static void *brief(void *waits) {
  ranges(waits ? "live" : "short", 1);
  if (waits) pthread_barrier_wait(&all_live);
  return NULL;
}

static void print_shared_memory(void) {
  char line[256];
  FILE *status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status))
    if (!strncmp(line, "RssShmem:", 9)) printf("%ld\n", atol(line + 9));
}

static void threads(void) {
  static pthread_t live[1000];
  for (int index = 0; index < 20000; index++) pthread_join(start(brief, NULL), NULL);
  print_shared_memory();
  pthread_barrier_init(&all_live, NULL, 1001);
  for (int index = 0; index < 1000; index++) live[index] = start(brief, &all_live);
  pthread_barrier_wait(&all_live);
  for (int index = 0; index < 1000; index++) pthread_join(live[index], NULL);
  print_shared_memory();
}

int main(int argc, char **argv) {
  CHECK(argc >= 2);
  CASE("forks") forks(argv[0]);
  CASE("spawns") spawns(argv[0]);
  CASE("threads") threads();
  CASE("leaf") ranges(argv[2], 1);
  CASE("alone") {
    CHECK(!strcmp(environ[0], "ONLY=this") && !environ[1]);
    ranges(argv[2], 1);
  }
}
