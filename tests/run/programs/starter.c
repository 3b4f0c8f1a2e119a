/* Starts the program argv[2] in the way that argv[1] names. */
#include "common.h"
#include <fcntl.h>
#include <spawn.h>
#include <sys/syscall.h>

int main(int argc, char **argv) {
  CHECK(argc == 3);
  char *words[] = {argv[2], NULL};
  CASE("execvp") execvp(argv[2], words);
  CASE("syscall") syscall(SYS_execve, argv[2], words, environ);
  CASE("fexecve") fexecve(open(argv[2], O_RDONLY), words, environ);
  CASE("spawn") CHECK(posix_spawn(NULL, argv[2], NULL, NULL, words, environ) == 0);
  CASE("spawnp") CHECK(posix_spawnp(NULL, argv[2], NULL, NULL, words, environ) == 0);
  CASE("system") CHECK(system(argv[2]) == 0);
  CASE("cleared") CHECK(clearenv() == 0 && system(argv[2]) == 0);
  CASE("failing") CHECK(execv(argv[2], words) < 0 && errno == EACCES);
  CASE("vfork") {
    ranges("parent", 1);
    if (fork() == 0) {
      if (vfork() == 0) roctxMarkA("first"), _exit(0);
      /* Long enough for the collector to see that the child has ended. */
      usleep(200000);
      ranges("child", 10000);
    }
  }
  while (wait(NULL) > 0) continue;
}
