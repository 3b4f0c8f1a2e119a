// Version 1 of the probe contract, as it is stored in users' binaries. This file and those that
// include it stand for what has been released, so they must not follow a change to the product.
#pragma once
#include <stdint.h>

struct site {
    uint32_t id;
    uint8_t is_off;
    uint8_t is_loop;
    uint16_t name_length;
    int32_t name_offset;
    uint32_t loop_depth;
};
