/* What upstream's minimal/recursion-rules.json describes: 101 nested calls of one function. */
__attribute__((noinline)) int recurse(int depth) {
    volatile int below = depth > 0 ? recurse(depth - 1) : 0;
    return below + 1;
}

int main(void) { return recurse(100) != 101; }
