/* Processes that are all busy at once. Each numbers its ranges, and has a short thread in each round.
 * The first replaces itself halfway, and the second has one slow round. */
#include "common.h"

#include <time.h>

enum { PROCESSES = 6, ROUNDS = 40, RANGES = 1200, NUMBERS = 97 };

static void *help(void *handed) {
  ranges("in thread", 100);
  *(roctx_range_id_t *)handed = roctxRangeStartA("handed");
  return NULL;
}

static void work(int first, int end, int slow_round) {
  long number = 0;
  for (int round = first; round < end; round++) {
    roctx_range_id_t handed;
    pthread_t helper = start(help, &handed);
    for (int i = 0; i < RANGES; i++) {
      char name[16];
      snprintf(name, sizeof name, "%ld", number++ % NUMBERS);
      ranges(name, 1);
    }
    pthread_join(helper, NULL);
    roctxRangeStop(handed);
    if (round == slow_round) {
      roctxRangePushA("stall");
      for (clock_t end = clock() + CLOCKS_PER_SEC / 20; clock() < end;) continue;
      roctxRangePop();
    }
  }
}

int main(int argc, char **argv) {
  CASE("second-half") return work(ROUNDS / 2, ROUNDS, -1), 0;
  int gate[2], status;
  CHECK(pipe(gate) == 0);
  for (int process = 0; process < PROCESSES; process++) {
    if (fork() != 0) continue;
    close(gate[1]);
    CHECK(read(gate[0], &status, 1) == 0);
    work(0, process == 0 ? ROUNDS / 2 : ROUNDS, process == 1 ? ROUNDS / 4 : -1);
    if (process == 0) execl(argv[0], argv[0], "second-half", NULL);
    _exit(0);
  }
  close(gate[1]);
  while (wait(&status) > 0) CHECK(status == 0);
  say("done");
  CASE("wait") await_file("go");
}
