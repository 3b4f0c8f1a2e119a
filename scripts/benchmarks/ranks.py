"""`summary` and `report` of a job of 10,000 ranks, made from the recordings of a real one.

Four ranks exchange messages in a ring, and one of them is late. The large job is a longer ring: the
four keep their order somewhere in it, and all other ranks are copies of rank 0, which has no late
neighbour. Every message then has its partner, and none arrives before it was sent.
"""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import OPEN_MPI, RECORDING_ONLY, Bench, CannotMeasure, Command, Usage, quantity, tool
from recording import Block, blocks, counted, join_blocks, split_counted, split_varint, varint

RANKS = 10_000
RANKS_OF_A_HOST = 8
REAL_RANKS = 4
REAL_LATE_RANK = 2
STEPS = 300
# Where rank 0 of the real job is in the large one.
FIRST_REAL = 7_000

# See docs/recording.md. The count of numbers in each entry that has no length, by its code:
NUMBERS = {0x00: 1, 0x01: 2, 0x02: 1, 0x03: 3, 0xFF: 2}
BEGIN, DEFINE_SLICE, DEFINE_RESULTS = 0x80, 0x11, 0x12
UNSIGNED, THREE_NUMBERS, TEXT, LIST = 1, 3, 4, 6
RANK_FIELDS = {"comm_rank", "peer", "receive_peer", "source"}

# Bytes that all copies share, or a rank as its distance from the recording's own.
Piece = bytes | int


def skip_value(data: bytes) -> bytes:
    tag, (number, rest) = data[0], split_varint(data[1:])
    if tag == TEXT:
        return rest[number:]
    for _ in range(number if tag == LIST else 0):
        rest = skip_value(rest)
    return split_varint(split_varint(rest)[1])[1] if tag == THREE_NUMBERS else rest


class Template:
    """The recording of a real rank, taken apart so that its copies are quick to make."""

    def __init__(self, recording: bytes, rank: int, rank_count: int) -> None:
        self.rank, self.rank_count = rank, rank_count
        self.event_types: dict[int, Any] = {}
        self.blocks = []
        # The index would repeat the old facts, and a recording is whole without it.
        for block in (block for block in blocks(recording) if block.kind == b"S"):
            header, rest = split_counted(block.payload)
            text, entries = split_counted(rest)
            notes = [json.loads(line) for line in text.splitlines()]
            self.event_types |= dict(it["event_type"] for it in notes if "event_type" in it)
            has_rank = any("origin" in note or "process" in note for note in notes)
            pieces = list(self.split_entries(entries))
            self.blocks.append((header, notes if has_rank else text, pieces))

    def split_entries(self, entries: bytes) -> Iterator[bytes | tuple[int, tuple[Piece, ...]]]:
        """Gives each definition that names a rank by itself, with its code."""
        shared = bytearray()
        while entries:
            code, rest = entries[0], entries[1:]
            pieces: tuple[Piece, ...] = ()
            if code in NUMBERS or code >= BEGIN:
                for _ in range(NUMBERS.get(code, 1)):
                    rest = split_varint(rest)[1]
            elif code < 0x10:
                raise CannotMeasure("recordings with GPU work cannot be copied")
            else:
                body, rest = split_counted(rest)
                if code in (DEFINE_SLICE, DEFINE_RESULTS):
                    pieces = tuple(self.split_definition(code, body))
            fixed = [piece for piece in pieces if isinstance(piece, bytes)]
            if len(fixed) < len(pieces):
                yield from (bytes(shared), (code, pieces))
                shared.clear()
            elif pieces:
                shared += bytes([code]) + counted(b"".join(fixed))
            else:
                shared += entries[: len(entries) - len(rest)]
            entries = rest
        yield bytes(shared)

    def split_definition(self, code: int, body: bytes) -> Iterator[Piece]:
        number, values = split_varint(body)
        if code == DEFINE_SLICE:
            values = split_counted(values)[1]
        yield body[: len(body) - len(values)]
        side = "begin_fields" if code == DEFINE_SLICE else "end_fields"
        while values:
            position, value = split_varint(values)
            name, values = self.event_types[number][side][position]["name"], skip_value(value)
            yield varint(position) + value[:1]
            if value[0] == UNSIGNED and name in RANK_FIELDS:
                yield (split_varint(value[1:])[0] - self.rank + 1) % REAL_RANKS - 1
            elif name == "comm_size":
                yield varint(self.rank_count)
            else:
                yield value[1 : len(value) - len(values)]

    def notes_of(self, notes: list[Any], rank: int) -> Iterator[Any]:
        host = rank // RANKS_OF_A_HOST
        for note in notes:
            if origin := note.get("origin"):
                facts = origin["host"] | {"name": f"node{host}", "boot_id": str(host)}
                # Wall clocks are off by up to a millisecond, which the collectives must correct.
                start = origin["start_realtime"] + host * 7919 % 1000 * 1000
                changed = {"rank": rank, "rank_count": self.rank_count, "start_realtime": start}
                yield {"origin": origin | changed | {"host": facts}}
            elif "process" in note and "rank" in note["process"][1]:
                yield {"process": [note["process"][0], note["process"][1] | {"rank": rank}]}
            else:
                yield note

    def copy(self, rank: int) -> bytes:
        def fill(piece: Piece) -> bytes:
            return piece if isinstance(piece, bytes) else varint((rank + piece) % self.rank_count)

        copies = []
        for header, notes, parts in self.blocks:
            if isinstance(notes, list):
                notes = "".join(json.dumps(it) + "\n" for it in self.notes_of(notes, rank)).encode()
            entries = b"".join(
                part
                if isinstance(part, bytes)
                else bytes([part[0]]) + counted(b"".join(map(fill, part[1])))
                for part in parts
            )
            copies.append(Block(b"S", counted(header) + counted(notes) + entries))
        return join_blocks(copies)


def enlarge(real: Path, job: Path, rank_count: int, first_real: int) -> None:
    """Writes the recordings of the large job."""
    templates = [
        Template((real / f"recording-{rank}.rocsys").read_bytes(), rank, rank_count)
        for rank in range(REAL_RANKS)
    ]
    job.mkdir()
    for rank in range(rank_count):
        template = templates[rank - first_real if 0 <= rank - first_real < REAL_RANKS else 0]
        (job / f"recording-{rank}.rocsys").write_bytes(template.copy(rank))


def check_cost(bench: Bench, what: str, usage: Usage) -> None:
    bench.at_most(f"{what}: wall time", usage.wall, 60, "s")
    bench.report(f"{what}: CPU time", quantity(usage.cpu, "s"))
    bench.at_most(f"{what}: memory", usage.peak_mib, 1024, "MiB")


def check(bench: Bench, what: str, is_true: bool) -> None:
    bench.report(what, "yes" if is_true else "no", "yes", is_true)


def megabytes(files: Iterator[Path]) -> str:
    return quantity(sum(file.stat().st_size for file in files) / 1e6, "MB")


def run(bench: Bench) -> None:
    source = "scripts/benchmarks/programs/halo.c"
    program = bench.compile(source, compiler="mpicc.openmpi", roctx=True)
    mpirun: Command = [tool("mpirun.openmpi"), "--bind-to", "none", "-n"]
    traced: Command = [bench.binary("rocsys-run"), "-o", "real", "--", program, str(STEPS)]
    bench.run([*mpirun, str(REAL_RANKS), *traced], OPEN_MPI | RECORDING_ONLY)
    job = bench.scratch / "job"
    enlarge(bench.scratch / "real", job, RANKS, FIRST_REAL)

    # The usual limit on open files is a tenth of the ranks.
    trace: Command = ["prlimit", "--nofile=1024", bench.binary("rocsys-trace")]
    summary: Command = [*trace, "summary", "job", "--json"]
    alone = bench.run(summary)
    figures = json.loads(alone.stdout)
    ranks, events = figures["ranks"], figures["trust"]["events_recorded"]
    size = f"{quantity(events / 1e6, 'M')} events, {megabytes(job.iterdir())}"
    bench.report(f"{RANKS:,} ranks on {RANKS // RANKS_OF_A_HOST:,} hosts", size)
    check_cost(bench, "summary", alone)
    messages, sent = ranks["messages"], 2 * STEPS * RANKS
    check(bench, f"all {sent:,} messages are matched", messages["matched"] == sent)
    bench.at_most("matches that are unsure", messages["unsure"], 0)
    finding = f"Rank {FIRST_REAL + REAL_LATE_RANK} is late"
    found = [it["text"] for it in figures["findings"] if it["text"].startswith(finding)]
    check(bench, "the late rank and its range are named", any("`forces`" in it for it in found))

    check_cost(bench, "report", bench.run([*trace, "report", "job", "-o", "alone.html"]))
    page = (bench.scratch / "alone.html").read_text()
    bench.at_most("report: size", len(page) / 1e6, 5, "MB")

    shared = bench.run([*mpirun, "8", *summary], OPEN_MPI)
    check_cost(bench, "summary by 8 processes", shared)
    check(bench, "it is that of one process", shared.stdout == alone.stdout)
    bench.run([*mpirun, "8", *trace, "report", "job", "-o", "shared.html"], OPEN_MPI)
    check(bench, "so is their report", (bench.scratch / "shared.html").read_text() == page)
    results = list((job / ".results").glob("*.summary"))
    bench.report(f"results of {len(results):,} ranks", megabytes(iter(results)))
    check_cost(bench, "summary with those results", bench.run(summary))
    shutil.rmtree(job)
