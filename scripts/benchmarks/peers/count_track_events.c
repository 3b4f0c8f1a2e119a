/* count_track_events FILE: prints how many packets of an uncompressed Perfetto trace are events. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { TRACK_EVENT = 11, VARINT = 0, FIXED64 = 1, BYTES = 2 };

static uint64_t varint(const uint8_t **at) {
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
        value |= (uint64_t)(**at & 127) << shift;
        if (*(*at)++ < 128) return value;
    }
}

int main(int argc, char **argv) {
    int file = open(argv[1], O_RDONLY);
    off_t len = lseek(file, 0, SEEK_END);
    const uint8_t *at = mmap(NULL, len, PROT_READ, MAP_PRIVATE, file, 0);
    if (at == MAP_FAILED) return perror(argv[1]), 1;
    long events = 0;
    for (const uint8_t *end = at + len; at < end;) {
        varint(&at);
        uint64_t packet_len = varint(&at);
        for (const uint8_t *packet_end = at + packet_len; at < packet_end;) {
            uint64_t tag = varint(&at), type = tag & 7;
            events += tag >> 3 == TRACK_EVENT;
            uint64_t value = type == VARINT || type == BYTES ? varint(&at) : 0;
            at += type == VARINT ? 0 : type == BYTES ? value : type == FIXED64 ? 8 : 4;
        }
    }
    printf("%ld\n", events);
}
