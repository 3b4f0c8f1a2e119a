"""A client of AMD's Python bindings, which find each function with dlopen and dlsym."""

import ctypes
import sys
from pathlib import Path

from rocm.bindings import hip, roctx


def check(result):
    status, *values = result
    assert status == hip.hipError_t.hipSuccess, status
    return values[0] if values else None


code = Path(sys.argv[1]).read_bytes()
data = bytearray(1 << 20)

roctx.roctxMarkA(b"start")
roctx.roctxRangePushA(b"step")
module = check(hip.hipModuleLoadData(code))
kernel = check(hip.hipModuleGetFunction(module, b"loaded"))
memory = check(hip.hipMalloc(len(data)))
check(hip.hipMemcpy(memory, data, len(data), hip.hipMemcpyKind.hipMemcpyHostToDevice))
shape = (8, 1, 1, 32, 1, 1)
check(hip.hipModuleLaunchKernel(kernel, *shape, 0, None, None, (ctypes.c_uint64(0),)))
check(hip.hipDeviceSynchronize())
roctx.roctxRangePop()
