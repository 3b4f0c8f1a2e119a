#include "spin.h"

FUNCTION void NAME(void) {
    SPIN(80);
}
