/* Has its own versions of libc's functions, and fails if anything but itself calls them. */
#include "common.h"

#define REPLACE(name) \
  __asm__(".globl " #name "; .type " #name ",@function; " #name ": ud2");

REPLACE(strlen) REPLACE(strnlen) REPLACE(memcpy) REPLACE(memmove) REPLACE(memset) REPLACE(memcmp)
REPLACE(bcmp) REPLACE(clock_gettime) REPLACE(pthread_key_create) REPLACE(pthread_setspecific)
REPLACE(dladdr) REPLACE(dlvsym) REPLACE(getauxval)

/* Runs before libc has set up the environment. */
static void early(void) { roctxMarkA("early"); }
__attribute__((used, section(".preinit_array"))) static void (*run_early)(void) = early;

/* Names of every length up to LONGEST, at every alignment, for the runtime's own copying. */
enum { LONGEST = 700 };

int main(void) {
  static volatile char name[LONGEST + 32];
  for (int len = 1; len <= LONGEST; len++) {
    volatile char *start = name + len % 17;
    for (int at = 0; at < len; at++) start[at] = 'a' + (len + at) % 26;
    start[len] = 0;
    roctxRangeStop(roctxRangeStartA((const char *)start));
  }
}
