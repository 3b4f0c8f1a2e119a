"""wheel.py CODE_OBJECT FOLDER: loads ROCm from a folder of libraries, as its wheels do."""

import ctypes
import sys

code_object, folder = sys.argv[1:]
for name in ["libhsa-runtime64.so.1", "libroctx64-1a2b3c.so", "libamdhip64-1a2b3c.so"]:
    library = ctypes.CDLL(f"{folder}/{name}", mode=ctypes.RTLD_GLOBAL)
hip, roctx = library, ctypes.CDLL(f"{folder}/libroctx64-1a2b3c.so")
module, kernel, duration = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint64()
arguments = (ctypes.c_void_p * 1)(ctypes.addressof(duration))
assert hip.hipModuleLoad(ctypes.byref(module), code_object.encode()) == 0
assert hip.hipModuleGetFunction(ctypes.byref(kernel), module, b"loaded") == 0
roctx.roctxRangePushA(b"step")
stream = extra = None
assert hip.hipModuleLaunchKernel(kernel, 2, 1, 1, 64, 1, 1, 0, stream, arguments, extra) == 0
roctx.roctxRangePop()
