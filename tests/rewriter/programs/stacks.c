// Runs probed code on coroutine and signal stacks, both above and below the main one's frames.
#define _GNU_SOURCE
#include "opaque.h"
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>

#define STACK_SIZE (64 << 10)

static ucontext_t scheduler, tasks[3];
static char stacks[2][STACK_SIZE];
static sigjmp_buf recovery;

KEEP void yield(int task) {
    swapcontext(&tasks[task], &scheduler);
    printf("task %d goes on\n", task);
}

KEEP void task(int number) {
    ROLLED for (int step = 0; step < opaque(4); step++) yield(number);
}

KEEP void resume(int task) {
    swapcontext(&scheduler, &tasks[task]);
    printf("back from %d\n", task);
}

KEEP void start(int number, char *stack) {
    getcontext(&tasks[number]);
    tasks[number].uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_SIZE};
    tasks[number].uc_link = &scheduler;
    makecontext(&tasks[number], (void (*)(void))task, 1, number);
}

KEEP void handler(int number) {
    if (number == SIGUSR2) siglongjmp(recovery, 1);
}

KEEP int interrupted(int number) { return opaque(raise(number)) + 1; }

KEEP void survive(int number) {
    if (!sigsetjmp(recovery, 1)) interrupted(number);
    printf("survived %d\n", number);
}

int main(void) {
    char task_stack[STACK_SIZE], signal_stack[STACK_SIZE];
    start(0, stacks[0]), start(1, stacks[1]), start(2, task_stack);
    ROLLED for (int turn = 0; turn < opaque(15); turn++) resume(turn % 3);

    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = STACK_SIZE}, NULL);
    sigaction(SIGUSR1, &action, NULL), sigaction(SIGUSR2, &action, NULL);
    survive(SIGUSR1), survive(SIGUSR2), survive(SIGUSR1);
    return 0;
}
