/* nvtx_events EVENTS: ranges with a registered name of 24 bytes, in a named domain. */
#include <nvtx3/nvToolsExt.h>
#include <stdlib.h>

#include "event_cost.h"

static nvtxDomainHandle_t domain;
static nvtxEventAttributes_t attributes = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};

static void ranges(long events) {
    for (long i = 0; i < events / 2; i++) {
        nvtxDomainRangePushEx(domain, &attributes);
        nvtxDomainRangePop(domain);
    }
}

int main(int argc, char **argv) {
    domain = nvtxDomainCreateA("solver");
    attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    attributes.message.registered = nvtxDomainRegisterStringA(domain, "solver/assemble/block_07");
    measure(ranges, atol(argv[1]));
}
