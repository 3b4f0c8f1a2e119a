"""What probes cost beside uftrace's, and how rewriting scales."""

import json
from collections.abc import Mapping
from pathlib import Path

from harness import (
    PLAIN_NAMES,
    RECORDING_ONLY,
    ROOT,
    Bench,
    Command,
    Usage,
    install,
    quantity,
    tool,
)

CALLS = 5_000_000
UNTHROTTLED = RECORDING_ONLY | {"ROCSYS_THROTTLE": "OFF"}


def set_up() -> None:
    install("uftrace")


def run(bench: Bench) -> None:
    probes(bench)
    relocation(bench)
    scale(bench)


def instrument(bench: Bench, file: Path, name: str, *flags: str) -> tuple[Path, Usage]:
    copy = bench.scratch / name
    command: Command = [bench.binary("rocsys-instrument"), *flags, "-o", copy, "--", file]
    return copy, bench.run(command, PLAIN_NAMES)


def step_ns(bench: Bench, command: Command, env: Mapping[str, str] | None = None) -> float:
    return min(float(bench.run(command, env).stdout) for _ in range(5))


def probes(bench: Bench) -> None:
    source = "scripts/benchmarks/programs/probed.c"
    plain = bench.compile(source)
    with_pg = bench.compile(source, "-pg", name="probed-pg")
    copy, _ = instrument(bench, plain, "probed.inst", "-l", "-R", "^callee$", "^long_loop$")
    traced: Command = [bench.binary("rocsys-run"), "-o", "out", "--", copy]
    calls = ["calls", str(CALLS)]

    bare = step_ns(bench, [plain, *calls])
    floor = step_ns(bench, [plain, "rdtsc", str(CALLS)])
    ours = step_ns(bench, [*traced, *calls], UNTHROTTLED) - bare
    summary = bench.run([bench.binary("rocsys-trace"), "summary", "--json", "out"]).stdout
    recorded = json.loads(summary)["trust"]["events_recorded"]
    uftrace: Command = [tool("uftrace"), "record", "--no-libcall"]
    patched = step_ns(bench, [*uftrace, "-P", "callee", plain, *calls]) - bare
    compiled = step_ns(bench, [*uftrace, with_pg, *calls]) - bare
    many = ["calls", "500000000"]
    throttled = step_ns(bench, [*traced, *many], {**UNTHROTTLED, "ROCSYS_THROTTLE": "ON"}) - bare
    untraced = step_ns(bench, [copy, *many]) - bare
    for name, cost in [
        ("two rdtsc", floor),
        ("probed call", ours),
        ("probed call, throttled", throttled),
        ("probed call, not traced", untraced),
        ("uftrace -P", patched),
        ("uftrace -pg", compiled),
    ]:
        bench.report(name, quantity(cost, "ns"))
    bench.at_most("probed call over two rdtsc", ours / floor, 1.1, "x")
    bench.at_most("throttled call over a recorded one", throttled / ours, 1 / 3, "x")
    bench.at_most("probed call over uftrace -P", ours / patched, 1 / 3, "x")
    bench.at_most("events lost", abs(2 * CALLS - recorded), 0)

    loop = ["iterations", "500000000"]
    slowdown = step_ns(bench, [*traced, *loop], UNTHROTTLED) / step_ns(bench, [plain, *loop])
    bench.at_most("iteration of a probed loop over a plain one", slowdown, 1.02, "x")


def relocation(bench: Bench) -> None:
    lua = tool("lua5.4")
    moved, _ = instrument(bench, lua, "lua-moved", "-i", "0", "--no-probes", "--fill-old-bodies")
    script = [str(ROOT / "tests/rewriter/programs/corpus.lua"), "150000"]
    times = [[bench.run([program, *script]).cpu for program in (lua, moved)] for _ in range(9)]
    before, after = map(min, zip(*times, strict=True))
    bench.at_most("lua, every function moved, over the original", after / before, 1.05, "x")


def scale(bench: Bench) -> None:
    _, usage = instrument(bench, tool("gdb"), "gdb.inst", "-l", "-i", "0")
    bench.at_most("rewriting all of gdb, CPU time", usage.cpu, 2, "s")
    bench.at_most("rewriting all of gdb, memory", usage.peak_mib, 500, "MiB")

    small, library = library_of(bench, 50_000), library_of(bench, 500_000)
    _, one = instrument(bench, library, "one.so", "-l", "-R", "^f7$")
    # The sizes take turns, since the machine's speed drifts.
    rounds = [
        [instrument(bench, it, "all.so", "-l")[1] for it in (small, library)] for _ in range(3)
    ]
    tenth, whole = (min(runs, key=lambda it: it.cpu) for runs in zip(*rounds, strict=True))
    bench.at_most("1 of 500,000 functions, CPU time", one.cpu, 10, "s")
    bench.at_most("500,000 functions, CPU time", whole.cpu, 60, "s")
    # Linear growth, with a margin for tables that no longer fit in the caches.
    bench.at_most("500,000 functions over 50,000, CPU time", whole.cpu / tenth.cpu, 12, "x")
    growth = whole.peak_mib / tenth.peak_mib
    bench.at_most("500,000 functions over 50,000, memory", growth, 11, "x")


def library_of(bench: Bench, count: int) -> Path:
    """A library of functions that each call another in a loop."""
    source = bench.scratch / f"functions{count}.s"
    with source.open("w") as out:
        out.write('.section .note.GNU-stack,"",@progbits\n.text\n')
        for n in range(count):
            out.write(
                f".p2align 4; .type f{n}, @function; f{n}: .cfi_startproc\n"
                f"push %rbx; .cfi_def_cfa_offset 16; .cfi_offset %rbx, -16; mov ${n}, %ebx\n"
                f".L{n}: call f{n * 7919 % count}; dec %ebx; jg .L{n}\n"
                f"pop %rbx; .cfi_def_cfa_offset 8; ret; .cfi_endproc; .size f{n}, . - f{n}\n"
            )
    return bench.compile(source, "-g0", "-shared", name=f"{source.stem}.so", compiler="gcc")
