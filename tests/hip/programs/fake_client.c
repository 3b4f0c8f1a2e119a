/* fake_client DELIVERED WITHHELD [NS]: launches that many kernels on the make-believe HIP. */
#include <stdlib.h>

void fake_launch(int deliver, int duration_ns);

int main(int argc, char **argv) {
    for (int i = 0; i < atoi(argv[1]); i++) fake_launch(1, argc > 3 ? atoi(argv[3]) : 10);
    for (int i = 0; i < atoi(argv[2]); i++) fake_launch(0, 0);
}
