// Loads the library that its argument names once it gets a line of input.
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **arguments) {
    char line[64];
    puts("ready");
    fflush(stdout);
    while (fgets(line, sizeof line, stdin)) {
        printf("line 1: %d\n", dlopen(arguments[1], RTLD_NOW) != NULL);
        fflush(stdout);
    }
}
