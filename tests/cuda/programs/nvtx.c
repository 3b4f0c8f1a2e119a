/* Uses every form of NVTX's marks and ranges, and prints the levels that it is given. */
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static nvtxEventAttributes_t attributes = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};

static nvtxEventAttributes_t *with(nvtxMessageType_t type, const void *message) {
    attributes.messageType = type;
    attributes.message.ascii = message;
    return &attributes;
}

#define NARROW(text) with(NVTX_MESSAGE_TYPE_ASCII, text)

static void *stop(void *id) {
    nvtxNameOsThreadW(pthread_self(), L"stopper");
    nvtxNameOsThreadA(getpid(), "leader");
    nvtxRangeEnd(*(nvtxRangeId_t *)id);
    return NULL;
}

int main(void) {
    nvtxDomainHandle_t io = nvtxDomainCreateA("io"), net = nvtxDomainCreateW(L"net");
    char reused[] = "registered";
    nvtxStringHandle_t registered = nvtxDomainRegisterStringA(io, reused);
    reused[0] = 'X';

    printf("%d ", nvtxRangePushA("outer"));
    printf("%d ", nvtxRangePushW(L"größe \U0001F680"));
    nvtxMarkA("narrow mark");
    nvtxMarkEx(with(NVTX_MESSAGE_TYPE_UNICODE, L"wide mark"));
    nvtxMarkEx(with(NVTX_MESSAGE_UNKNOWN, NULL));
    printf("%d ", nvtxDomainRangePop(NULL));
    printf("%d ", nvtxDomainRangePushEx(io, with(NVTX_MESSAGE_TYPE_REGISTERED, registered)));
    printf("%d ", nvtxDomainRangePushEx(nvtxDomainCreateA("io"), NARROW("read")));
    nvtxDomainMarkEx(net, NARROW("packet"));
    printf("%d ", nvtxDomainRangePop(io));
    printf("%d ", nvtxDomainRangePop(io));
    printf("%d ", nvtxRangePop());

    /* Each pop ends the range of its own domain: "long" lasts 100 ms more than "short". */
    nvtxDomainRangePushEx(io, NARROW("short"));
    nvtxDomainRangePushEx(net, NARROW("long"));
    nvtxDomainRangePop(io);
    usleep(100000);
    nvtxDomainRangePop(net);
    printf("%d\n", nvtxDomainRangePop(net));

    nvtxRangeId_t id = nvtxDomainRangeStartEx(net, NARROW("started"));
    pthread_t thread;
    pthread_create(&thread, NULL, stop, &id);
    pthread_join(thread, NULL);

    fflush(stdout);
    if (fork() == 0) {
        nvtxDomainMarkEx(io, with(NVTX_MESSAGE_TYPE_REGISTERED, registered));
        exit(0);
    }
    wait(NULL);
}
