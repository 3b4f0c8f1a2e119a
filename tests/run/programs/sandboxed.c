/* Forbids one system call on pain of death, and then records in a thread and in children.
   Usage: sandboxed prctl|syscall|unseen NUMBER, or sandboxed strict. */
#include "common.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static void *work(void *unused) {
  ranges("thread", 1);
  return unused;
}

static void reap(void) {
  int status;
  CHECK(wait(&status) > 0 && status == 0);
}

int main(int argc, char **argv) {
  CASE("leaf") return ranges("exec", 1), 0;
  ranges("before", 1);
  CASE("strict") {
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
    ranges("after", 1);
    syscall(SYS_exit, 0);
  }
  CHECK(argc == 3 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, atoi(argv[2]), 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog program = {4, filter};
  long result = SYS_seccomp;
  CASE("prctl") result = prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
  CASE("syscall") result = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program);
  CASE("unseen")
  __asm__ volatile("syscall" : "+a"(result) : "D"(1L), "S"(0L), "d"(&program) : "rcx", "r11", "memory");
  CHECK(result == 0);
  ranges("after", 1);
  pthread_join(start(work, NULL), NULL);
  if (fork() == 0) ranges("fork", 1), _exit(0);
  reap();
  if (fork() == 0) execl(argv[0], argv[0], "leaf", NULL), _exit(1);
  reap();
}
