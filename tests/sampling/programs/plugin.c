#include "spin.h"

#ifdef SLOW_TO_LOAD
__attribute__((constructor)) FUNCTION void in_constructor(void) {
    SPIN(40);
}
#endif

FUNCTION void NAME(void) {
    SPIN(80);
}
