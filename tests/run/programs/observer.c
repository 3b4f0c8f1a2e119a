/* Prints all that a program could use to tell that it is traced. */
#include "common.h"
#include <dirent.h>
#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/stat.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
static int allocations;

void *malloc(size_t size) {
  allocations++;
  ranges("in malloc", 1);
  return __libc_malloc(size);
}
void *calloc(size_t count, size_t size) { return allocations++, __libc_calloc(count, size); }
void *realloc(void *block, size_t size) { return allocations++, __libc_realloc(block, size); }

/* Names that other tracers bring along. */
int sqlite3_open(void) { return 41; }
int unw_step(void) { return 42; }

static void *record(void *unused) {
  errno = 1234;
  ranges("flood", 300000);
  roctxRangeStop(roctxRangeStartA("started"));
  roctxMarkA(NULL);
  printf("errno %d\n", errno);
  return unused;
}

static void list(const char *path, int with_names) {
  DIR *directory = opendir(path);
  for (struct dirent *entry; (entry = readdir(directory));) printf("%s ", with_names ? entry->d_name : "*");
  closedir(directory);
  puts(path);
}

int main(int argc, char **argv) {
  printf("before main: errno %d, %d allocations\n", errno, allocations);
  printf("dlerror %s\n", dlerror());
  for (int index = 0; index < argc; index++) puts(argv[index]);
  record(NULL);
  pthread_join(start(record, NULL), NULL);
  printf("%d allocations\n", allocations);
  usleep(50000);
  list("/proc/self/fd", 1);
  list("/proc/self/task", 0);
  char line[256];
  FILE *status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status))
    if (!strncmp(line, "Sig", 3) && strncmp(line, "SigQ", 4)) fputs(line, stdout);
  struct rlimit files;
  getrlimit(RLIMIT_NOFILE, &files);
  printf("children %d, files %ld, group %d\n", waitpid(-1, NULL, WNOHANG), (long)files.rlim_cur,
         getpgrp() == atoi(getenv("GROUP")));
  printf("%d %d\n", sqlite3_open(), unw_step());
  for (const char **name = (const char *[]){"hsa_init", "cuptiSubscribe", NULL}; *name; name++) {
    void *found = dlsym(RTLD_DEFAULT, *name), *next = dlsym(RTLD_NEXT, *name);
    void *by_handle = dlsym(dlopen(NULL, RTLD_NOW), *name);
    printf("%s: %p %p %p, error %d\n", *name, found, next, by_handle, dlerror() != NULL);
  }
  printf("next is libc's: %d\n", dlsym(RTLD_NEXT, "puts") == (void *)puts);
}
