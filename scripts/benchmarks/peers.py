"""Other tracers beside rocsys, on the same work: 10,000,000 ranges in a tight loop on one thread.

Each peer has buffers large enough to lose nothing, and its wall time runs until its files are
whole. LTTng's daemon is started beforehand, outside that time.
"""

import contextlib
import json
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from harness import (
    PLAIN_NAMES,
    RECORDING_ONLY,
    ROOT,
    TOOLS_CACHE,
    Bench,
    CannotMeasure,
    Command,
    Usage,
    install,
    quantity,
    tool,
)

EVENTS = 20_000_000
ROUNDS = 3
SOURCES = ROOT / "scripts/benchmarks/peers"
BUILT = TOOLS_CACHE / "peers"
TRACY_PROTOCOL = 76
NOBODY = 65534
PATIENCE_SECONDS = 60

OURS = "rocsys, with a Perfetto file"
OURS_RAW = "rocsys, recording alone"
OURS_PROBED = "rocsys, probed calls"
LTTNG = "LTTng-UST"
TRACY = "Tracy, stream alone"
OUR_SAMPLER = "rocsys-sample"
PERF = "perf record, DWARF stacks"


@dataclass(frozen=True)
class Figures:
    """Of each, less is better."""

    cost: float
    wall: float
    size: float
    memory: float
    lost: float | None  # None if it cannot be counted


Contender = Callable[[], Figures]
TRACING_MEASURES = {
    "cost": ("application's CPU time per event", "ns"),
    "wall": ("wall time to finished files", "s"),
    "size": ("files per event", "bytes"),
    "memory": ("application's memory", "MiB"),
    "lost": ("events lost", ""),
}
SAMPLING_MEASURES = {
    "cost": ("application's time in interruptions", "%"),
    "wall": ("wall time to named stacks", "s"),
    "size": ("files per sample", "bytes"),
    "memory": ("memory of the largest process", "MiB"),
    "lost": ("samples lost", ""),
}


def set_up() -> None:
    install("liblttng-ust-dev", "linux-perf", "lttng-tools", "uftrace")
    for feature in ("perfetto", "tracy"):
        command = ["cargo", "build", "--release", "--locked", "--features", feature]
        command += ["--target-dir", str(BUILT)]
        if subprocess.run(command, cwd=SOURCES, check=False).returncode == 0:
            shutil.copy(BUILT / "release/librocsys_peers.a", BUILT / f"lib{feature}.a")


def program(bench: Bench, name: str, *flags: str | Path, roctx: bool = False) -> Path:
    return bench.compile(SOURCES / "main.c", "-I", SOURCES, *flags, name=name, roctx=roctx)


def from_c(bench: Bench, kind: str, *flags: str) -> Path:
    return program(bench, kind, SOURCES / "ranges.c", f"-D{kind}", *flags, roctx=kind == "ROCTX")


def from_crate(bench: Bench, feature: str) -> Path:
    library = BUILT / f"lib{feature}.a"
    if not library.exists():
        raise CannotMeasure(f"{library} is missing; run scripts/bench --setup peers")
    return program(bench, feature, library, "-lstdc++", "-lm", "-ldl")


def take_size(path: Path) -> int:
    """The bytes in a file or folder, which is then removed."""
    if path.is_dir():
        size = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
        shutil.rmtree(path)
    else:
        size = path.stat().st_size
        path.unlink()
    return size


def figures(usage: Usage, size: int, recorded: int | None) -> Figures:
    cost, peak_kib = map(float, usage.stdout.split())
    lost = None if recorded is None else abs(EVENTS - recorded)
    return Figures(cost, usage.wall, size / EVENTS, peak_kib / 1024, lost)


def our_metadata(bench: Bench) -> Any:
    return json.loads((bench.scratch / "out/metadata.json").read_text())["rocsys"]["metadata"]


def ours(bench: Bench, file: Path, **settings: str) -> Figures:
    command: Command = [bench.binary("rocsys-run"), "-o", "out", "--", file, str(EVENTS)]
    usage = bench.run(command, PLAIN_NAMES | {"ROCSYS_MAX_EVENTS": "0"} | settings)
    recorded = our_metadata(bench)["trust"]["events_recorded"]
    return figures(usage, take_size(bench.scratch / "out"), recorded)


def our_probes(bench: Bench) -> Figures:
    copy = bench.scratch / "probed"
    rewrite: Command = [bench.binary("rocsys-instrument"), "-R", "^callee$", "-o", copy]
    bench.run([*rewrite, "--", from_c(bench, "CALLS")])
    return ours(bench, copy, ROCSYS_THROTTLE="OFF", **RECORDING_ONLY)


def uftrace(bench: Bench) -> Figures:
    record: Command = [tool("uftrace"), "record", "--no-libcall", "--no-event", "-F", "callee"]
    usage = bench.run([*record, from_c(bench, "CALLS", "-pg"), str(EVENTS)])
    folder = bench.scratch / "uftrace.data"
    record_len = 16
    recorded = sum(file.stat().st_size for file in folder.glob("[0-9]*.dat")) // record_len
    return figures(usage, take_size(folder), recorded)


def perfetto_sdk(bench: Bench) -> Figures:
    usage = bench.run([from_crate(bench, "perfetto"), str(EVENTS)])
    trace = bench.scratch / "sdk.pftrace"
    recorded = int(bench.run([bench.compile(SOURCES / "count_track_events.c"), trace]).stdout)
    return figures(usage, take_size(trace), recorded)


def wait_for(is_ready: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_ready():
        if time.monotonic() > deadline:
            raise CannotMeasure(f"{what} did not start")
        time.sleep(0.005)


def save_tracy_stream(port: int, path: Path) -> None:
    """Stands in for Tracy's server, which would also unpack and index what it receives."""
    last_frame, goodbye = b"\x02\x00\x00\x00\x10", bytes(13)
    with socket.socket() as client, path.open("wb") as file:
        wait_for(lambda: client.connect_ex(("127.0.0.1", port)) == 0, "Tracy's client")
        client.sendall(b"TracyPrf" + struct.pack("<I", TRACY_PROTOCOL))
        end = b""
        while data := client.recv(1 << 20):
            file.write(data)
            end = (end + data[-6:])[-6:]
            if end.startswith(last_frame):
                client.sendall(goodbye)


def tracy(bench: Bench) -> Figures:
    command: Command = ["timeout", str(PATIENCE_SECONDS), from_crate(bench, "tracy"), str(EVENTS)]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    stream = bench.scratch / "tracy.stream"
    with ThreadPoolExecutor() as pool:
        saved = pool.submit(save_tracy_stream, port, stream)
        usage = bench.run(command, {"TRACY_PORT": str(port)})
        saved.result()
    return figures(usage, take_size(stream), None)


@contextlib.contextmanager
def lttng_daemon(bench: Bench) -> Iterator[tuple[Command, Path]]:
    """Gives the words that put a command beside a private daemon, and that daemon's home."""
    home = bench.scratch / "lttng-home"
    home.mkdir(exist_ok=True)
    prefix: Command = ["env", f"HOME={home}", f"LTTNG_HOME={home}"]
    # Root's daemon would be the whole machine's, whatever its home.
    if os.geteuid() == 0:
        bench.scratch.chmod(0o755)
        os.chown(home, NOBODY, NOBODY)
        prefix = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *prefix]
    start: Command = [*prefix, tool("lttng-sessiond"), "--no-kernel", "--quiet"]
    with subprocess.Popen(start, cwd=home) as daemon:
        try:
            wait_for((home / ".lttng/client-lttng-sessiond").exists, "lttng-sessiond")
            yield prefix, home
        finally:
            daemon.terminate()


def lttng(bench: Bench) -> Figures:
    file = from_c(bench, "LTTNG", "-llttng-ust", "-ldl")
    with lttng_daemon(bench) as (prefix, home):

        def order(words: str) -> Usage:
            return bench.run([*prefix, tool("lttng"), "--no-sessiond", *words.split()])

        order("create bench --output lttng-home/trace")
        order("enable-channel --userspace --subbuf-size 4M --num-subbuf 8 big")
        order("enable-event --userspace --channel big bench:*")
        order("start")
        usage = bench.run([*prefix, file, str(EVENTS)])
        # Waiting would add up to 0.2 s of polling, so its last buffers are written for free.
        stopping = order("stop --no-wait")
        discarded = sum(
            map(int, re.findall(r"Discarded events: (\d+)", order("list bench").stdout))
        )
        order("destroy")
    usage = replace(usage, wall=usage.wall + stopping.wall)
    return figures(usage, take_size(home / "trace"), EVENTS - discarded)


def interruptions(usage: Usage) -> float:
    return 100 * float(usage.stdout.split()[0])


def our_sampling(bench: Bench, file: Path) -> Figures:
    command: Command = [bench.binary("rocsys-sample"), "-f", "300", "-o", "out", "--", file]
    usage = bench.run(command, PLAIN_NAMES)
    metadata = our_metadata(bench)
    size = take_size(bench.scratch / "out") / metadata["totals"]["samples"]
    lost = metadata["trust"]["incidents"].get("samples_lost", 0)
    return Figures(interruptions(usage), usage.wall, size, usage.peak_mib, lost)


def perf(bench: Bench, file: Path, stacks: str) -> Figures:
    flags = ["-q", "--no-buildid-cache", "-e", "cpu-clock", "-F", "300", "--call-graph", stacks]
    usage = bench.run([tool("perf"), "record", *flags, "-o", "perf.data", "--", file])
    naming = bench.run(["perf", "script", "-i", "perf.data", "--no-inline", "--show-lost-events"])
    size = take_size(bench.scratch / "perf.data") / naming.stdout.count("cpu-clock")
    lost = sum(map(int, re.findall(r"PERF_RECORD_LOST lost (\d+)", naming.stdout)))
    memory = max(usage.peak_mib, naming.peak_mib)
    return Figures(interruptions(usage), usage.wall + naming.wall, size, memory, lost)


def race(bench: Bench, contenders: dict[str, Contender]) -> dict[str, Figures]:
    """Each one's best times and worst loss. They take turns, since a machine's speed drifts."""
    results: dict[str, Figures] = {}
    for _ in range(ROUNDS):
        for name, contender in list(contenders.items()):
            try:
                new = contender()
            except CannotMeasure as reason:
                print(f"{name}: {reason}", file=sys.stderr)
                bench.report(name, "not measured", met=False)
                del contenders[name]
                continue
            old = results.get(name, new)
            lost = None if new.lost is None else max(new.lost, old.lost or 0)
            cost, wall = min(new.cost, old.cost), min(new.wall, old.wall)
            results[name] = replace(new, cost=cost, wall=wall, lost=lost)
    return results


def compare(
    bench: Bench,
    results: dict[str, Figures],
    names: Sequence[str],
    measures: dict[str, tuple[str, str]],
) -> None:
    """Reports the named results as ratios to the first."""
    if names[0] not in results:
        return
    for field, (title, unit) in measures.items():
        base = getattr(results[names[0]], field)
        for name in filter(results.__contains__, names):
            value = getattr(results[name], field)
            text = "not counted" if value is None else quantity(value, unit)
            if value is not None and name != names[0]:
                text += f", {quantity(value / base, 'x')}" if base else ""
                text += ": the peer wins" if value < base and "rocsys" not in name else ""
            bench.report(f"{title}: {name}", text)


def run(bench: Bench) -> None:
    ranges = from_c(bench, "ROCTX")
    results = race(
        bench,
        {
            "floor": lambda: figures(bench.run([from_c(bench, "FLOOR"), str(EVENTS)]), 0, None),
            OURS: partial(ours, bench, ranges),
            OURS_RAW: partial(ours, bench, ranges, **RECORDING_ONLY),
            TRACY: partial(tracy, bench),
            LTTNG: partial(lttng, bench),
            "Perfetto SDK": partial(perfetto_sdk, bench),
            OURS_PROBED: partial(our_probes, bench),
            "uftrace -pg": partial(uftrace, bench),
        },
    )
    if floor := results.get("floor"):
        bench.report("floor: rdtsc and a 16-byte store", quantity(floor.cost, "ns"))
    compare(bench, results, [OURS, OURS_RAW, TRACY, LTTNG, "Perfetto SDK"], TRACING_MEASURES)
    compare(bench, results, [OURS_PROBED, "uftrace -pg"], TRACING_MEASURES)
    for measure, field, peer, limit in [
        ("ROCTX event over the floor", "cost", "floor", 1.3),
        ("ROCTX event over Tracy's", "cost", TRACY, 1),
        ("wall time, with a Perfetto file, over LTTng's", "wall", LTTNG, 0.5),
    ]:
        if OURS in results and peer in results:
            ratio = getattr(results[OURS], field) / getattr(results[peer], field)
            bench.at_most(measure, ratio, limit, "x")

    file = bench.compile("scripts/benchmarks/programs/interrupted.c")
    samplers: dict[str, Contender] = {
        OUR_SAMPLER: partial(our_sampling, bench, file),
        # By default perf copies 8 KiB of a stack, and loses the callers beyond that.
        PERF: partial(perf, bench, file, "dwarf"),
        f"{PERF} of 63 KiB": partial(perf, bench, file, "dwarf,64512"),
    }
    names = list(samplers)
    results = race(bench, samplers)
    compare(bench, results, names, SAMPLING_MEASURES)
    if OUR_SAMPLER in results and PERF in results:
        for field, measure in [("cost", "time in interruptions"), ("memory", "memory")]:
            ratio = getattr(results[OUR_SAMPLER], field) / getattr(results[PERF], field)
            bench.at_most(f"sampling over perf's: {measure}", ratio, 1, "x")
