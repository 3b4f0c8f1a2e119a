/* Mixes the ranges of NVTX's payload extension with plain ones, and prints the levels. */
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <stdio.h>

struct transfer {
    char tag;
    double bytes;
    const char *message;
};

struct inlined {
    short rank;
    char message[6];
};

static uint64_t schema(nvtxDomainHandle_t domain, const char *name, uint64_t id,
                       const nvtxPayloadSchemaEntry_t *entries, size_t count) {
    nvtxPayloadSchemaAttr_t attributes = {
        .fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NAME | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE |
                     NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES |
                     (id ? NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID : 0),
        .name = name, .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC, .entries = entries, .numEntries = count,
        .schemaId = id,
    };
    return nvtxPayloadSchemaRegister(domain, &attributes);
}

int main(int count, char **arguments) {
    nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
    const nvtxPayloadSchemaEntry_t by_pointer[] = {
        {.type = NVTX_PAYLOAD_ENTRY_TYPE_CHAR},
        {.type = NVTX_PAYLOAD_ENTRY_TYPE_DOUBLE},
        {NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE | NVTX_PAYLOAD_ENTRY_FLAG_DEEP_COPY, NVTX_PAYLOAD_ENTRY_TYPE_CSTRING},
    }, in_place[] = {
        {.type = NVTX_PAYLOAD_ENTRY_TYPE_SHORT},
        {NVTX_PAYLOAD_ENTRY_FLAG_EVENT_MESSAGE, NVTX_PAYLOAD_ENTRY_TYPE_CSTRING, .arrayOrUnionDetail = 6},
    };
    struct transfer transfer = {'t', 8, "send"};
    struct inlined inlined[] = {{1, {'r', 'e', 'd', 'u', 'c', 'e'}}, {0x4141}};
    nvtxPayloadData_t
        raw = {NVTX_TYPE_PAYLOAD_SCHEMA_RAW, sizeof transfer, &transfer},
        send = {schema(domain, "unused", 0, by_pointer, 3), sizeof transfer, &transfer},
        reduce = {schema(domain, "unused", 1 << 24, in_place, 2), sizeof inlined[0], inlined},
        plain = {schema(domain, "schema name", 0, by_pointer, 2), sizeof transfer, &transfer},
        wide = {NVTX_PAYLOAD_ENTRY_TYPE_CSTRING_UTF16, (size_t)-1, u"größe \U0001F680"};

    /* As NCCL does. */
    nvtxEventAttributes_t init = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                  .messageType = NVTX_MESSAGE_TYPE_ASCII, .message.ascii = "init"};
    nvtxDomainRangePushEx(domain, &init);
    printf("%d ", nvtxRangePopPayload(domain, &raw, 1));

    printf("%d ", nvtxRangePushPayload(domain, &send, 1));
    printf("%d ", nvtxRangePushPayload(domain, &reduce, 1));
    nvtxMarkPayload(domain, &plain, 1);
    printf("%d ", nvtxDomainRangePop(domain));
    printf("%d ", nvtxRangePopPayload(domain, NULL, 0));

    nvtxRangePushPayload(NULL, &wide, 1);
    nvtxRangePop();
    nvtxDomainRangeEnd(domain, nvtxRangeStartPayload(domain, &raw, 1));
    nvtxRangeEndPayload(NULL, nvtxRangeStartA("started"), &raw, 1);
    printf("%d\n", nvtxDomainIsEnabled(domain));
    if (count > 1) nvtxEventSubmit(domain, &send, 1);
}
