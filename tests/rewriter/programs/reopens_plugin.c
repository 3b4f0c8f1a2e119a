// Opens by its path a library that it is also linked to.
#include <dlfcn.h>
#include <stdio.h>

int plugin_sum(int from, int to);

int main(int count, char **arguments) {
    void *reopened = dlsym(dlopen(arguments[count - 1], RTLD_NOW), "plugin_sum");
    puts(reopened == (void *)plugin_sum ? "one instance" : "two instances");
}
