// More than a 32-bit displacement can span.
char huge_array[3L << 30];
