/* fake_client LIBRARY STEP...: a step is the duration of a kernel to launch on the make-believe
 * HIP, or 0x and the kind of another command. It fails if it sees a child, a SIGCHLD or an errno. */
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

typedef struct { uint32_t x, y, z; } dim3;

int main(int argc, char **argv) {
    sigset_t signals;
    sigemptyset(&signals), sigaddset(&signals, SIGCHLD), sigprocmask(SIG_BLOCK, &signals, NULL);
    void *hip = dlopen(argv[1], RTLD_NOW);
    int (*launch)(void *, dim3, dim3, int **, size_t, void *) = dlsym(hip, "hipLaunchKernel");
    void (*command)(uint32_t) = dlsym(hip, "fake_command");
    ((void (*)(void))dlsym(hip, "hipInit"))();
    for (int i = 2; i < argc; i++) {
        int number = strtol(argv[i], NULL, 0), *arguments[] = {&number};
        errno = EDOM;
        if (!strncmp(argv[i], "0x", 2)) command(number);
        else launch(main, (dim3){2, 3, 4}, (dim3){5, 6, 7}, arguments, 48, (void *)0x1000);
        if (errno != EDOM) return 1;
    }
    sigpending(&signals);
    return sigismember(&signals, SIGCHLD) || waitpid(-1, NULL, WNOHANG | __WALL) != -1;
}
