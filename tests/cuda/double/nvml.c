/* NVML, with three GPUs. Each figure tells which GPU it is of; the third has no power meter. */
#include <nvml.h>
#include <stdio.h>

#define INDEX(device) ((unsigned)(size_t)(device) - 1)

nvmlReturn_t nvmlInit_v2(void) { return 0; }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) { return *count = 3, 0; }

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    return *device = (void *)(size_t)(index + 1), 0;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *text, unsigned len) {
    /* As in cuda.c, where each byte is 0xa0 plus the GPU's number. */
    unsigned long bytes = 0x010101010101ul * (0xa0 + INDEX(device)), pair = bytes >> 32;
    return snprintf(text, len, "GPU-%lx-%lx-%lx-%lx-%lx", bytes >> 16, pair, pair, pair, bytes), 0;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *text, unsigned len) {
    return snprintf(text, len, "Double"), 0;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *it) {
    return it->gpu = 90 + INDEX(device), it->memory = 30 + INDEX(device), 0;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *it) {
    return *it = 60 + INDEX(device), sensor != NVML_TEMPERATURE_GPU;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *it) {
    return *it = 250500, INDEX(device) == 2 ? NVML_ERROR_NOT_SUPPORTED : 0;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *it) {
    return it->used = 1500000000, it->version != nvmlMemory_v2;
}
