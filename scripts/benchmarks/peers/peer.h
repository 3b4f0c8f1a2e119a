/* What each tracer provides to main.c. */
#include <stddef.h>

enum { NAMES = 64, NAME_LEN = 24 };
typedef char Names[NAMES][NAME_LEN + 1];

void peer_start(void);
/* Begins and ends `count` ranges, taking the names in turn. */
void peer_ranges(Names names, size_t count);
void peer_finish(void);
