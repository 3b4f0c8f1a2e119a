// Stands for a program or a library, which needs whatever it is linked to.
int NAME(int count) {
    volatile int sum = 0;
    for (int i = 0; i < count; i++) sum += i;
    return sum;
}
