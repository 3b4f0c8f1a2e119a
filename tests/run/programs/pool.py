"""Records ranges through ctypes from the workers of a multiprocessing pool."""

import ctypes
import multiprocessing
import sys

roctx = ctypes.CDLL(sys.argv[1])


def work(method):
    roctx.roctxRangePushA(method.encode())
    return roctx.roctxRangePop()


if __name__ == "__main__":
    for method in ["fork", "spawn", "forkserver"]:
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map(work, [method] * 10) == [0] * 10
