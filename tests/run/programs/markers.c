#include "common.h"
#include <sys/mman.h>

static void *stop_elsewhere(void *id) {
  roctxNameOsThread("stopper");
  roctxRangeStop(*(roctx_range_id_t *)id);
  ranges("on another thread", 1);
  return NULL;
}

static void spans(void) {
  char reused[32];
  for (int step = 0; step < 2; step++) {
    sprintf(reused, "step %d", step);
    CHECK(roctxRangePushA(reused) == 0);
    strcpy(reused, "overwritten");
    CHECK(roctxRangePushA("inner") == 1);
    usleep(10000);
    CHECK(roctxRangePop() == 1 && roctxRangePop() == 0);
  }
  roctxRangeStop(roctxRangeStartA("nests"));
  roctx_range_id_t first = roctxRangeStartA("first"), second = roctxRangeStartA("second");
  CHECK(first == 2 && second == 3);
  usleep(10000);
  roctxRangeStop(first);
  usleep(10000);
  roctxRangeStop(second);
  roctx_range_id_t handed = roctxRangeStartA("handed over");
  pthread_join(start(stop_elsewhere, &handed), NULL);
  CHECK(roctx_version_major() == 4 && roctx_version_minor() == 1);
}

static void mistakes(void) {
  static char long_name[100000];
  memset(long_name, 'x', sizeof long_name - 1);
  CHECK(roctxRangePop() == -1);
  roctxRangeStop(12345);
  ranges(NULL, 1);
  roctxMarkA(NULL);
  ranges("caf\xe9", 1);
  ranges(long_name, 1);
  ranges("", 1);
  /* Names of every length that end at the last byte before an unmapped page. */
  char *page = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  munmap(page + 4096, 4096);
  memset(page, 'e', 4095);
  for (int length = 1; length <= 300; length++) ranges(page + 4095 - length, 1);
}

static void *other_thread(void *name) {
  ranges(name, 1);
  return NULL;
}

static void pauses(void) {
  roctx_thread_id_t self;
  roctxGetThreadId(&self);
  roctxRangePushA("begun before");
  roctxProfilerPause(self);
  roctxRangePop();
  ranges("hidden", 3);
  roctxMarkA("mark kept");
  pthread_join(start(other_thread, "other thread kept"), NULL);
  roctxRangePushA("hidden");
  roctx_range_id_t hidden = roctxRangeStartA("hidden");
  roctxProfilerResume(self);
  ranges("resumed", 1);
  roctxRangeStop(hidden);
  CHECK(roctxRangePop() == 0);
  roctxProfilerPause(0);
  pthread_join(start(other_thread, "hidden"), NULL);
  roctxProfilerResume(0);
  ranges("resumed", 1);
}

static void steps(void) {
  char name[32];
  ranges("set up", 1);
  for (int step = 1; step <= 20000; step++) {
    roctxRangePushA("step");
    sprintf(name, "in %d", step);
    ranges(name, 1);
    roctxRangePop();
    roctxMarkA("between");
  }
}

static void phases(void) {
  ranges("early", 1);
  usleep(1500000);
  roctxRangePushA("middle");
  usleep(1500000);
  roctxRangePop();
  ranges("late", 1);
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  CASE("spans") spans();
  CASE("mistakes") mistakes();
  CASE("pauses") pauses();
  CASE("steps") steps();
  CASE("phases") phases();
}
