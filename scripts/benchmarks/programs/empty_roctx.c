/* What the call alone costs. */
int roctxRangePushA(const char *name) { return 0; }
int roctxRangePop(void) { return 0; }
