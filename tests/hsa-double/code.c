/* Code objects: ELF files whose kernels and variables are looked up by name. */
#include "double.h"

#include <elf.h>

enum { DEFAULT_DURATION_NS = 2000 };
static const char KERNEL_SUFFIX[] = ".kd";

struct symbol {
    struct symbol *next;
    char *name, *address;
    uint32_t bytes;
    struct kernel *kernel; /* Null for a variable. */
};

struct executable {
    struct symbol *symbols;
};

/* HSA_DOUBLE_KERNEL_NS is a list like "gemm=500000,reduce=20000,3000". The first entry that is
 * part of the mangled name wins, and a bare number fits every kernel. */
static uint64_t duration_by_name(const char *kernel) {
    const char *text = getenv("HSA_DOUBLE_KERNEL_NS");
    char *list = strdupa(text ? text : "");
    for (char *entry; (entry = strsep(&list, ",")) && *entry;) {
        const char *part = strchr(entry, '=') ? strsep(&entry, "=") : "";
        if (strstr(kernel, part)) return strtoull(entry, NULL, 10);
    }
    return DEFAULT_DURATION_NS;
}

static struct kernel *kernel_of(const struct symbol *symbol) {
    const char *suffix = strrchr(symbol->name, '.');
    if (!suffix || strcmp(suffix, KERNEL_SUFFIX) != 0) return NULL;
    struct kernel *kernel = aligned_alloc(_Alignof(struct kernel), sizeof *kernel);
    memcpy(&kernel->descriptor, symbol->address, sizeof kernel->descriptor);
    kernel->name = strndup(symbol->name, suffix - symbol->name);
    kernel->duration_ns = duration_by_name(kernel->name);
    return kernel;
}

static char *load_segments(const char *file) {
    const Elf64_Ehdr *header = (const void *)file;
    const Elf64_Phdr *segments = (const void *)(file + header->e_phoff), *end = segments + header->e_phnum;
    size_t bytes = 0;
    for (const Elf64_Phdr *s = segments; s < end; s++)
        if (s->p_type == PT_LOAD && s->p_vaddr + s->p_memsz > bytes) bytes = s->p_vaddr + s->p_memsz;
    char *image = calloc(1, bytes);
    for (const Elf64_Phdr *s = segments; s < end; s++)
        if (s->p_type == PT_LOAD) memcpy(image + s->p_vaddr, file + s->p_offset, s->p_filesz);
    return image;
}

hsa_status_t hsa_code_object_reader_create_from_memory(const void *file, size_t bytes,
                                                       hsa_code_object_reader_t *reader) {
    if (bytes < sizeof(Elf64_Ehdr) || memcmp(file, ELFMAG, SELFMAG) != 0)
        return HSA_STATUS_ERROR_INVALID_CODE_OBJECT;
    *reader = (hsa_code_object_reader_t)HANDLE(file);
    return OK;
}

hsa_status_t hsa_executable_create_alt(hsa_profile_t profile, hsa_default_float_rounding_mode_t mode,
                                       const char *options, hsa_executable_t *executable) {
    *executable = (hsa_executable_t)HANDLE(calloc(1, sizeof(struct executable)));
    return OK;
}

hsa_status_t hsa_executable_load_agent_code_object(hsa_executable_t handle, hsa_agent_t agent,
                                                   hsa_code_object_reader_t reader,
                                                   const char *options,
                                                   hsa_loaded_code_object_t *loaded) {
    struct executable *executable = (struct executable *)handle.handle;
    const char *file = (const char *)reader.handle;
    const Elf64_Ehdr *header = (const void *)file;
    const Elf64_Shdr *sections = (const void *)(file + header->e_shoff);
    char *image = load_segments(file);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        if (table->sh_type != SHT_DYNSYM) continue;
        const char *names = file + sections[table->sh_link].sh_offset;
        const Elf64_Sym *entry = (const void *)(file + table->sh_offset);
        for (size_t left = table->sh_size / sizeof *entry; left > 0; left--, entry++) {
            if (ELF64_ST_TYPE(entry->st_info) != STT_OBJECT) continue;
            struct symbol *symbol = malloc(sizeof *symbol);
            *symbol = (struct symbol){
                executable->symbols, strdup(names + entry->st_name), image + entry->st_value,
                entry->st_size,
            };
            symbol->kernel = kernel_of(symbol);
            executable->symbols = symbol;
        }
    }
    if (loaded) *loaded = (hsa_loaded_code_object_t)HANDLE(image);
    return OK;
}

hsa_status_t hsa_executable_get_symbol_by_name(hsa_executable_t executable, const char *name,
                                               const hsa_agent_t *agent,
                                               hsa_executable_symbol_t *found) {
    struct symbol *symbol = ((struct executable *)executable.handle)->symbols;
    while (symbol && strcmp(symbol->name, name) != 0) symbol = symbol->next;
    *found = (hsa_executable_symbol_t)HANDLE(symbol);
    return symbol ? OK : HSA_STATUS_ERROR_INVALID_SYMBOL_NAME;
}

hsa_status_t hsa_executable_symbol_get_info(hsa_executable_symbol_t handle,
                                            hsa_executable_symbol_info_t attribute, void *value) {
    const struct symbol *symbol = (struct symbol *)handle.handle;
    switch (attribute) {
    case HSA_EXECUTABLE_SYMBOL_INFO_TYPE:
        ANSWER(uint32_t, symbol->kernel ? HSA_SYMBOL_KIND_KERNEL : HSA_SYMBOL_KIND_VARIABLE);
    case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT: ANSWER(void *, symbol->kernel);
    case HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_DYNAMIC_CALLSTACK: ANSWER(bool, false);
    case HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SIZE: ANSWER(uint32_t, symbol->bytes);
    case HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS: ANSWER(void *, symbol->address);
    default: return refuse("symbol", attribute);
    }
}
