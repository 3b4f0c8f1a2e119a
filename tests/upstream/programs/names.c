/* Uses each argument as the name of a range and of a mark inside it, and the last for the thread. */
#include <roctx.h>

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        roctxRangePush(argv[i]);
        roctxMark(argv[i]);
        roctxRangePop();
    }
    roctxNameOsThread(argv[argc - 1]);
}
