"""The recording: its size, reading a part of it, damage to it, and a disk that stalls."""

import json
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import RECORDING_ONLY, Bench, CannotMeasure, Command, quantity

PROGRAMS = "scripts/benchmarks/programs"
EVENTS = 60_000_000
FILE_HEADER = b"\x89ROCSYS\n\x02\0\0\0"
FRAME = struct.Struct("<4scII")


@dataclass(frozen=True)
class Block:
    """See docs/recording.md."""

    kind: bytes
    payload: bytes


def blocks(recording: bytes) -> Iterator[Block]:
    offset = len(FILE_HEADER)
    while offset < len(recording):
        _, kind, length, _ = FRAME.unpack_from(recording, offset)
        offset += FRAME.size + 4 + length
        yield Block(kind, recording[offset - length : offset])


def join_blocks(all_blocks: Iterable[Block]) -> bytes:
    parts = [FILE_HEADER]
    for block in all_blocks:
        frame = FRAME.pack(b"\x89blk", block.kind, len(block.payload), zlib.crc32(block.payload))
        parts += [frame, struct.pack("<I", zlib.crc32(frame)), block.payload]
    return b"".join(parts)


def varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def split_varint(data: bytes) -> tuple[int, bytes]:
    """Undoes `varint`, and also gives what follows."""
    length = next(at for at, byte in enumerate(data) if byte < 0x80) + 1
    return sum((byte & 0x7F) << 7 * at for at, byte in enumerate(data[:length])), data[length:]


def counted(data: bytes) -> bytes:
    """The bytes after their length."""
    return varint(len(data)) + data


def split_counted(data: bytes) -> tuple[bytes, bytes]:
    """Undoes `counted`, and also gives what follows."""
    length, rest = split_varint(data)
    return rest[:length], rest[length:]


def record(bench: Bench, *command: str | Path) -> Any:
    """Gives the summary."""
    bench.run([bench.binary("rocsys-run"), "-o", "out", "--", *command], RECORDING_ONLY)
    return summary(bench)


def summary(bench: Bench) -> Any:
    return json.loads(bench.run([bench.binary("rocsys-trace"), "summary", "out", "--json"]).stdout)


def size_and_window(bench: Bench, program: Path) -> None:
    duration = record(bench, program, "ranges", str(EVENTS))["duration_ns"] / 1e9
    size = (bench.scratch / "out/recording.rocsys").stat().st_size
    bench.at_most("size for each event of a range", size / EVENTS, 2.5, "bytes")

    trace = bench.binary("rocsys-trace")
    whole = bench.best([trace, "summary", "out"]).cpu
    # The program's loop takes turns with the floor's, so some windows hold no event.
    costs = []
    for step in range(8):
        start = duration * (0.5 + step / 160)
        window = [f"--from={start}", f"--to={start + 0.001}"]
        costs.append(bench.best([trace, "export", "out", *window, "-o", "part.proto"]).cpu)
    bench.at_most("exporting 1 ms of 60 M events, over a summary", max(costs) / whole, 0.2, "x")


def damage(bench: Bench, program: Path) -> None:
    events = record(bench, program, "ranges", "75000000")["trust"]["events_recorded"]
    path = bench.scratch / "out/recording.rocsys"
    size = path.stat().st_size
    with path.open("r+b") as file:
        file.seek(size // 2)
        file.write(bytes(4096))
    trust = summary(bench)["trust"]
    share = 100 * trust["events_recorded"] / events
    bench.at_least(f"read of {quantity(size / 1e6, 'MB')} with 4 KiB overwritten", share, 85, "%")
    is_reported = not trust["complete"] and any("lacks the events" in it for it in trust["remarks"])
    bench.report("the gap is reported", "yes" if is_reported else "no", "yes", is_reported)


def stalled_disk(bench: Bench) -> None:
    shim = bench.compile(f"{PROGRAMS}/stalled_disk.c", "-shared", "-fPIC", name="stalled.so")
    program = bench.compile(f"{PROGRAMS}/paced.c", roctx=True)
    traced: Command = [bench.binary("rocsys-run"), "-o", "out", "--", program, "4"]
    usage = bench.run(traced, RECORDING_ONLY | {"LD_PRELOAD": str(shim)})
    if "the disk stalls" not in usage.stderr:
        raise CannotMeasure(f"the disk did not stall: {usage.stderr}")
    longest = float(usage.stdout)
    bench.at_most("longest hold-up at 1 M events/s, over a 2 s stall", longest / 2, 0.01, "x")
    lost = abs(4_000_000 - summary(bench)["trust"]["events_recorded"])
    bench.at_most("events lost in that run", lost, 0)


def run(bench: Bench) -> None:
    program = bench.compile(f"{PROGRAMS}/roctx_events.c", roctx=True)
    size_and_window(bench, program)
    damage(bench, program)
    stalled_disk(bench)
