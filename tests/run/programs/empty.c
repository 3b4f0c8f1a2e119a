/* Does nothing, for tests that care only how a program is linked. */
int main(void) { return 0; }
