/* Sets AddressSanitizer's options in the documented way, and leaks, which only those excuse. */
#include "common.h"

const char *__asan_default_options(void) { return "detect_leaks=0"; }

int main(void) {
  for (int count = 0; count < 9; count++) CHECK(malloc(99) != NULL);
  ranges("checked", 3);
}
