// Finds its library through $ORIGIN, and a data file beside its executable.
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int plugin_sum(int from, int to);

int main(int count, char **arguments) {
    char path[8192] = "", greeting[64] = "";
    if (readlink("/proc/self/exe", path, 4096) < 0) return 1;
    FILE *file = fopen(strcat(dirname(path), "/../share/greeting"), "r");
    if (file && !fgets(greeting, sizeof greeting, file)) return 1;
    printf("%s %s %s %d\n", arguments[0], arguments[count - 1], greeting, plugin_sum(-1, 4));
    return 7;
}
