/* plugin_host PLUGIN ROCTX lazy|now */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *plugin = dlopen(argv[1], RTLD_DEEPBIND | (argv[3][0] == 'l' ? RTLD_LAZY : RTLD_NOW));
    if (!plugin) return fprintf(stderr, "%s\n", dlerror()), 1;
    ((void (*)(const char *))dlsym(plugin, "work"))(argv[2]);
}
