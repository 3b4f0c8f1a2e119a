// A training loop that keeps its GPU waiting. docs/idle-gpu.md finds out why.
#include <hip/hip_runtime.h>
#include <roctx.h>

#include <cstdio>
#include <vector>

constexpr int STEPS = 20, PIXELS = 1 << 18;

__global__ void train(const float *batch, float *loss) {}

__attribute__((noinline)) void augment(float *batch, int step) {
    for (int i = 0; i < PIXELS; i++) {
        float x = i + step;
        for (int round = 0; round < 16; round++) x = (x + 2 / (x + 1)) / 2;
        batch[i] = x;
    }
}

int main() {
    std::vector<float> batch(PIXELS);
    float *device_batch, *device_loss, loss = 0;
    if (hipMalloc(&device_batch, PIXELS * sizeof(float)) || hipMalloc(&device_loss, sizeof loss))
        return std::fputs("no GPU memory\n", stderr), 1;

    for (int step = 0; step < STEPS; step++) {
        roctxRangePush("load_batch");
        augment(batch.data(), step);
        hipMemcpy(device_batch, batch.data(), PIXELS * sizeof(float), hipMemcpyHostToDevice);
        roctxRangePop();

        roctxRangePush("train_step");
        train<<<PIXELS / 256, 256>>>(device_batch, device_loss);
        roctxRangePop();

        roctxRangePush("log_loss");
        hipMemcpy(&loss, device_loss, sizeof loss, hipMemcpyDeviceToHost);
        roctxRangePop();
    }
    std::printf("loss %g\n", loss);
}
