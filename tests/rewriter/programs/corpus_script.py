"""Gives the interpreter exceptions, generators, a thread and some of its C modules to run."""

import threading

try:
    print(sorted(str(n**n) for n in range(12)), {"a": 1}["b"])
except KeyError as error:
    print(repr(error), f"{3.14159:8.2f}", "é".encode("utf-16"), divmod(7**90, 11**40))
worker = threading.Thread(target=lambda: print(sum(n * n for n in range(500))))
worker.start()
worker.join()
