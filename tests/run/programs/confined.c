/* Programs that are short of stack, descriptors, addresses or lockable memory. */
#include "common.h"
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum { SMALL = 16 << 10, THREADS = 64 };
static char *leaf[] = {NULL, "leaf", NULL}, *bare[] = {"ONLY=this", NULL};
static pthread_barrier_t all_live;

static void reap(void) {
  int status;
  CHECK(wait(&status) > 0 && status == 0);
}

static pthread_t start_small(void *(*work)(void *)) {
  pthread_attr_t options;
  pthread_t thread;
  pthread_attr_init(&options);
  CHECK(pthread_attr_setstacksize(&options, SMALL) == 0);
  CHECK(pthread_create(&thread, &options, work, NULL) == 0);
  return thread;
}

static void *spawn_leaf(void *unused) {
  pid_t child;
  CHECK(posix_spawn(&child, leaf[0], NULL, NULL, leaf, bare) == 0);
  reap();
  return unused;
}

static void become_leaf(int signal) { execve(leaf[0], leaf, bare); }

static void small_stacks(void) {
  pthread_join(start_small(spawn_leaf), NULL);
  char *guard = mmap(NULL, 8 * SMALL, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  stack_t stack = {.ss_sp = guard + 7 * SMALL, .ss_size = SMALL};
  struct sigaction action = {.sa_handler = become_leaf, .sa_flags = SA_ONSTACK};
  CHECK(mprotect(stack.ss_sp, SMALL, PROT_READ | PROT_WRITE) == 0 && sigaltstack(&stack, NULL) == 0);
  sigaction(SIGUSR1, &action, NULL);
  raise(SIGUSR1);
}

static void no_descriptors(void) {
  struct rlimit limit;
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = 32;
  CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
  while (open("/dev/null", O_RDONLY) >= 0) continue;
  if (fork() == 0) {
    ranges("child", 10);
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur == 32);
    _exit(0);
  }
  reap();
}

static void *stay(void *unused) {
  ranges("thread", 1);
  pthread_barrier_wait(&all_live);
  pause();
  return unused;
}

static void crowd(int count) {
  pthread_barrier_init(&all_live, NULL, count + 1);
  for (int index = 0; index < count; index++) start_small(stay);
  pthread_barrier_wait(&all_live);
}

static void locked(void) {
  char line[256];
  CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
  crowd(THREADS);
  FILE *status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status))
    if (!strncmp(line, "VmLck:", 6)) CHECK(atol(line + 6) < 8 << 10);
}

static void workers(void) {
  enum { WORKERS = 200 };
  pthread_barrier_t *met = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(met, &shared, WORKERS);
  for (int index = 0; index < WORKERS; index++) {
    if (fork() != 0) continue;
    ranges("worker", 1);
    pthread_barrier_wait(met);
    /* Lets the collector see them all alive. */
    usleep(200000);
    ranges("worker", 1);
    _exit(0);
  }
  for (int index = 0; index < WORKERS; index++) reap();
}

static long shared_kibibytes(void) {
  char line[256];
  long found = -1;
  FILE *status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status)) sscanf(line, "RssShmem: %ld", &found);
  fclose(status);
  return found;
}

static void *fill_ring_twice(void *name) {
  for (int round = 0; round < 2; round++) {
    ranges(name, 5000);
    pthread_barrier_wait(&all_live);
    pthread_barrier_wait(&all_live);
  }
  return NULL;
}

static void idle(void) {
  enum { POOL = 12 };
  static char name[1000];
  pthread_barrier_init(&all_live, NULL, POOL + 1);
  memset(name, 'n', sizeof name - 1);
  for (int index = 0; index < POOL; index++) start(fill_ring_twice, name);
  for (int round = 0; round < 2; round++) {
    pthread_barrier_wait(&all_live);
    while (shared_kibibytes() > POOL * 400) usleep(10000);
    pthread_barrier_wait(&all_live);
  }
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  leaf[0] = argv[0];
  CASE("leaf") ranges("leaf", 1);
  CASE("stacks") small_stacks();
  CASE("descriptors") no_descriptors();
  CASE("locked") locked();
  CASE("workers") workers();
  CASE("idle") idle();
  CASE("throng") {
    crowd(2000);
    CHECK(mmap(NULL, 3500L << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
  }
  CASE("crowd") {
    crowd(THREADS);
    CHECK(mmap(NULL, 300 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
  }
}
