/* All that the make-believe HIP needs of ROCr. */
int hsa_init(void) { return 0; }
