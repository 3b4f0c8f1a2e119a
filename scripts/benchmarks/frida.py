"""What a live probe costs beside the file's and Frida's, and what attaching does."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import RECORDING_ONLY, Bench, CannotMeasure, Command, cached, quantity

SOURCE = "scripts/benchmarks/programs/calls_on_request.c"
# Frida at its fastest: native callbacks, which here do nothing at all.
INTERCEPTOR = """
import sys, frida
script = frida.attach(int(sys.argv[1])).create_script('''
  globalThis.hooks = new CModule('void onEnter(void *call) {} void onLeave(void *call) {}');
  Interceptor.attach(Process.mainModule.getExportByName('callee'), hooks);''')
script.load()
print("recording", file=sys.stderr, flush=True)
sys.stdin.read()
"""


def run(bench: Bench) -> None:
    probes(bench)
    attaching(bench)


@contextmanager
def started(bench: Bench, command: Command) -> Iterator[subprocess.Popen[str]]:
    """A process that is waited for, once its input has been closed."""
    env = {**os.environ, **RECORDING_ONLY, "ROCSYS_THROTTLE": "OFF"}
    env["ROCSYS_FRIDA_PYTHON"] = str(cached("venv/bin/python"))
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, cwd=bench.scratch, env=env, stdin=pipe, stdout=pipe, stderr=pipe, text=True
    ) as process:
        yield process
        process.communicate()


def read_until(process: subprocess.Popen[str], word: str) -> str:
    assert process.stderr
    said = ""
    for line in process.stderr:
        said += line
        if word in line:
            return said
    raise CannotMeasure(f"{process.args!r} ended without {word!r}\n{said}")


def call_ns(target: subprocess.Popen[str], calls: int = 1_000_000) -> float:
    assert target.stdin and target.stdout
    print(calls, file=target.stdin, flush=True)
    return float(target.stdout.readline())


def probes(bench: Bench) -> None:
    program = bench.compile(SOURCE, "-rdynamic")
    instrument: Command = [bench.binary("rocsys-instrument"), "-R", "^callee$"]
    with (
        started(bench, [program]) as plain,
        started(bench, [*instrument, "--", program]) as rewritten,
        started(bench, [program]) as live,
        started(bench, [program]) as hooked,
        started(bench, [*instrument, "--env", "ROCSYS_USE_PID=ON", "-p", str(live.pid)]) as ours,
        started(bench, [cached("venv/bin/python"), "-c", INTERCEPTOR, str(hooked.pid)]) as theirs,
    ):
        read_until(ours, "recording process")
        read_until(theirs, "recording")
        targets = (plain, rewritten, live, hooked)
        rounds = [[call_ns(target) for target in targets] for _ in range(9)]
        ours.send_signal(signal.SIGINT)
    bare, *others = map(min, zip(*rounds, strict=True))
    in_file, attached, intercepted = (cost - bare for cost in others)
    bench.report("probed call, rewritten file", quantity(in_file, "ns"))
    bench.report("probed call, attached", quantity(attached, "ns"))
    bench.report("Frida's Interceptor, empty native callbacks", quantity(intercepted, "ns"))
    bench.at_most("attached over rewritten", attached / in_file, 1.2, "x")
    bench.at_most("attached over Frida's Interceptor", attached / intercepted, 0.2, "x")


def program_of(bench: Bench, count: int) -> Path:
    source = bench.scratch / "functions.c"
    body = "{{ long s = {0}; while (n--) s = s * 3 + (s >> 5 ^ n); return s; }}"
    source.write_text("".join(f"long f{n}(long n) {body.format(n)}\n" for n in range(count)))
    return bench.compile(SOURCE, source, name="many")


def attaching(bench: Bench) -> None:
    program = program_of(bench, 1000)
    times, pauses = [], []
    for _ in range(5):
        with started(bench, [program]) as target:
            call_ns(target)
            flags = ["-v", "1", "-l", "-R", "^f[0-9]+$", "-p", str(target.pid)]
            began = time.monotonic()
            with started(bench, [bench.binary("rocsys-instrument"), *flags]) as ours:
                said = read_until(ours, "functions probed: 1000")
                times.append(time.monotonic() - began)
                ours.send_signal(signal.SIGINT)
                said += read_until(ours, "detached")
            pauses.append([float(ms) for ms in re.findall(r"for ([0-9.]+) ms", said)])
    bench.at_most("attaching with 1,000 functions, slowest of 5", max(times), 2, "s")
    names = ["main thread as Frida enters", "all threads at attach", "all threads at detach"]
    for name, longest in zip(names, map(max, zip(*pauses, strict=True)), strict=True):
        bench.report(f"longest pause, {name}", quantity(longest, "ms"))
