/* Kernels: their names and durations. None is executed, but those of ROCr and HIP that copy and
 * fill are imitated, since ROCr uploads code with them. */
#include "double.h"
#include "takes.h"

#include <elf.h>

enum { DEFAULT_DURATION_NS = 2000 };
static const char DESCRIPTOR_SUFFIX[] = ".kd";

struct descriptor {
    uint32_t shared_bytes, scratch_bytes, argument_bytes;
};

/* A loaded code object begins with its ELF header, on a page boundary. */
static const Elf64_Ehdr *code_object_of(uint64_t descriptor) {
    const struct buffer *buffer = buffer_at(descriptor);
    for (uint64_t page = descriptor & -PAGE_BYTES; buffer && page >= buffer->address; page -= PAGE_BYTES) {
        const Elf64_Ehdr *header = (void *)page;
        if (memcmp(header, ELFMAG, SELFMAG) == 0 && header->e_machine == EM_AMDGPU) return header;
    }
    return NULL;
}

static const void *dynamic_table(const Elf64_Ehdr *header, int64_t tag) {
    const char *base = (const char *)header;
    const Elf64_Phdr *segments = (const void *)(base + header->e_phoff);
    for (int i = 0; i < header->e_phnum; i++) {
        if (segments[i].p_type != PT_DYNAMIC) continue;
        for (const Elf64_Dyn *entry = (const void *)(base + segments[i].p_vaddr); entry->d_tag; entry++)
            if (entry->d_tag == tag) return base + entry->d_un.d_ptr;
    }
    return NULL;
}

/* ROCr's own kernels are in no code object, and so have no symbol. */
static const char *symbol_of(uint64_t descriptor) {
    const Elf64_Ehdr *header = code_object_of(descriptor);
    if (!header) return NULL;
    const Elf64_Sym *symbols = dynamic_table(header, DT_SYMTAB);
    const char *names = dynamic_table(header, DT_STRTAB);
    const uint32_t *hash = dynamic_table(header, DT_HASH);
    for (uint32_t i = 0, count = hash ? hash[1] : 0; i < count; i++)
        if ((uintptr_t)header + symbols[i].st_value == descriptor) return names + symbols[i].st_name;
    return NULL;
}

/* KFD_DOUBLE_KERNEL_NS is a list like "gemm=500000,reduce=20000,3000". The first entry that is part
 * of the mangled name wins, and a bare number fits every kernel. */
static uint64_t duration_by_name(const char *symbol) {
    const char *text = getenv("KFD_DOUBLE_KERNEL_NS");
    char *list = strdupa(text ? text : "");
    for (char *entry; (entry = strsep(&list, ",")) && *entry;) {
        const char *part = strchr(entry, '=') ? strsep(&entry, "=") : "";
        if (strstr(symbol, part)) return strtoull(entry, NULL, 10);
    }
    return DEFAULT_DURATION_NS;
}

static uint64_t duration_of(const char *symbol, const struct descriptor *kernel, const uint64_t *arguments) {
    bool is_chosen = kernel->argument_bytes >= sizeof *arguments && arguments[0] >> TAKES_BITS == TAKES_TAG;
    return is_chosen ? arguments[0] - takes_ns(0) : duration_by_name(symbol);
}

/* Returns the number of bytes written. Only a fill has the grid's size among its arguments. */
static uint64_t imitate_rocr(const uint64_t *arguments, uint32_t grid_x) {
    if (arguments[3] >> 32 == grid_x) {
        uint64_t bytes = arguments[2] - arguments[0];
        uint32_t *words = on_host(arguments[0]);
        for (uint64_t i = 0; i < bytes / sizeof *words; i++) words[i] = arguments[3];
        return bytes;
    }
    uint64_t from = arguments[0], to = arguments[1];
    bool are_aligned_alike = (from ^ to) % 4 == 0;
    uint64_t bytes = arguments[are_aligned_alike ? 8 : 4] - from;
    memmove(on_host(to), on_host(from), bytes);
    return bytes;
}

/* Returns the number of bytes written. */
static uint64_t imitate_hip(const char *symbol, const uint64_t *arguments) {
    if (strcmp(symbol, "__amd_rocclr_copyBuffer.kd") == 0) {
        uint64_t from = arguments[0], to = arguments[1], end = arguments[4] + (uint32_t)arguments[3];
        memmove(on_host(to), on_host(from), end - to);
        return end - to;
    }
    if (strcmp(symbol, "__amd_rocclr_fillBufferAligned.kd") == 0) {
        uint64_t bytes = arguments[3] - arguments[0];
        uint64_t pattern_bytes = (uint32_t)arguments[2] * (arguments[2] >> 32);
        char *to = on_host(arguments[0]);
        if (pattern_bytes == 0 || pattern_bytes > bytes) return 0;
        memcpy(to, on_host(arguments[1]), pattern_bytes);
        for (uint64_t filled = pattern_bytes; filled < bytes; filled *= 2)
            memcpy(to + filled, to, filled < bytes - filled ? filled : bytes - filled);
        return bytes;
    }
    return 0;
}

struct work run_kernel(uint64_t descriptor, const uint64_t *arguments, uint32_t grid_x) {
    struct work work = {.begin_ns = now_ns()};
    const char *symbol = symbol_of(descriptor);
    if (!symbol) {
        work.kind = "blit";
        work.bytes = imitate_rocr(arguments, grid_x);
        work.end_ns = work.begin_ns + DEFAULT_DURATION_NS;
        return work;
    }
    work.kind = "kernel";
    work.name = symbol;
    work.name_length = strlen(symbol) - strlen(DESCRIPTOR_SUFFIX);
    work.bytes = imitate_hip(symbol, arguments);
    work.end_ns = work.begin_ns + duration_of(symbol, (const void *)descriptor, arguments);
    return work;
}
