/* Starts ROCr and gives the GPU no work, as UCX does in MPI_Init. */
int hsa_init(void);

int start(void) { return hsa_init(); }
