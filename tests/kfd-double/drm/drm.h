/* <linux/kfd_ioctl.h> includes this header of libdrm's, but only needs the kernel's integer types. */
#include <linux/types.h>
