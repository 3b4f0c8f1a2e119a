"""Drives Frida: one JSON request a line on stdin, one answer on stdout.

This text is part of its command line. It names no command, so that a kill by name passes it by.
"""

import sys

# With -c, the current directory would come first, and could hide any module.
sys.path[:] = [entry for entry in sys.path if entry]

import contextlib  # noqa: E402
import json  # noqa: E402
import os  # noqa: E402
import select  # noqa: E402
import threading  # noqa: E402
import time  # noqa: E402
from typing import Any, NoReturn  # noqa: E402


def answer(**fields: Any) -> None:
    sys.stdout.write(json.dumps(fields) + "\n")
    sys.stdout.flush()


def leave(*_: Any) -> NoReturn:
    # The agent unloads when its connection ends. A proper detach would borrow the process's
    # main thread once more, at whatever point it is.
    os._exit(0)


def enter(frida: Any, pid: int, agent: str) -> Any:
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    threading.Thread(target=leave_with, args=[memory], daemon=True).start()
    # Each of these would hook functions of the process while its threads run them.
    session = frida.attach(
        pid, exceptor="off", unwind_broker=False, exit_monitor=False, thread_suspend_monitor=False
    )
    session.on("detached", leave)
    script = session.create_script(agent)
    script.load()
    return script


def leave_with(memory: int) -> None:
    """Frida does not always report the end of a process, so watch its address space."""
    while True:
        # The first page is unmapped, which is an error for as long as the process lives.
        with contextlib.suppress(OSError):
            if not os.pread(memory, 1, 0):
                leave()
        time.sleep(0.1)


def serve() -> None:
    frida: Any = __import__("frida")
    is_recent = hasattr(getattr(frida._frida, "SessionOptions", None), "exceptor")
    answer(result={"version": frida.__version__, "is_recent": is_recent})
    parent, script = os.getppid(), None
    while os.getppid() == parent:
        if not select.select([sys.stdin], [], [], 0.5)[0]:
            continue
        name, *arguments = json.loads(sys.stdin.readline() or '["leave"]')
        try:
            if name == "leave":
                break
            if script is None:
                script = enter(frida, *arguments)
                answer(result=None)
            else:
                answer(result=getattr(script.exports_sync, name)(*arguments))
        except Exception as error:
            answer(error=str(error).partition("\n")[0])


try:
    serve()
finally:
    leave()
