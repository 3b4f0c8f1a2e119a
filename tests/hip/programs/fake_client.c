/* fake_client DELIVERED WITHHELD: launches that many kernels on the make-believe HIP. */
#include <stdlib.h>

void fake_launch(int deliver);

int main(int argc, char **argv) {
    for (int i = 0; i < atoi(argv[1]); i++) fake_launch(1);
    for (int i = 0; i < atoi(argv[2]); i++) fake_launch(0);
}
