"""Whether traces of a real GPU are whole and right."""

import bisect
import os
import signal
import subprocess
from collections.abc import Sequence
from typing import Any

from harness import PLAIN_NAMES, Bench, CannotMeasure, Command
from runs import TRAIN, Traced, cuda_program, launcher, printed

KERNELS = dict(at_exit=1, at_reset=1, by_driver=1, concurrent=110, in_graph=15, timed=10)
TRANSFERS = {
    "MEMORY_COPY_HOST_TO_DEVICE": 1 << 20,
    "MEMORY_FILL": 1 << 20,
    "MEMORY_COPY_DEVICE_TO_DEVICE": 1 << 19,
    "MEMORY_COPY_DEVICE_TO_HOST": 1 << 18,
}
STEPS = 20


def expect(bench: Bench, measure: str, found: Any, expected: Any) -> None:
    is_met = found == expected
    is_short = len(str(expected)) < 20
    figure = str(found) if is_short or not is_met else "as expected"
    bench.report(measure, figure, str(expected) if is_short else "", is_met)


def check_whole(bench: Bench, name: str, run: Traced, remarks: Sequence[str] = ()) -> None:
    """`remarks` are those that are due, each as far as its first comma."""
    launches = run.launches()
    leads = [start - call for call, start in launches if call is not None]
    found = [remark.split(",")[0] for remark in run.summary["trust"]["remarks"]]
    expect(bench, f"{name}: remarks on trust", found, list(remarks))
    expect(bench, f"{name}: work without its call", len(launches) - len(leads), 0)
    bench.at_least(f"{name}: least time from call to work", min(leads, default=-1), 0, "ns")


def known_work(bench: Bench) -> None:
    program = cuda_program(bench, "known_work")
    bench.run([bench.binary("rocsys-instrument"), "-o", "probed", "-I", "run_", "--", program])
    variants = [("plain", program, []), ("sampled", program, ["-S"])]
    for name, file, flags in [*variants, ("instrumented", bench.scratch / "probed", [])]:
        run = Traced.run(bench, name, [file], *flags)
        kernels = {it["name"].split("(")[0]: it["count"] for it in run.summary["kernels"]}
        expect(bench, f"{name}: kernels", kernels, KERNELS)
        transfers = {it["name"]: it["bytes"] for it in run.summary["copies"]}
        expect(bench, f"{name}: copies and fills", transfers, TRANSFERS)
        streams = "select count(distinct stream_id) from kernels where name like 'concurrent%'"
        expect(bench, f"{name}: streams", run.value(streams), 4)
        check_whole(bench, name, run, [f"1 of the kernel launches of {file.name} failed"])
        timed = run.rows("select duration from kernels where name like 'timed%' order by start")
        pairs = zip(timed, run.stdout.split(), strict=True)
        worst = max((abs(ours / float(theirs) - 1) for (ours,), theirs in pairs), default=1)
        bench.at_most(f"{name}: durations against CUDA events, worst", 100 * worst, 1, "%")
        if name == "sampled":
            bench.at_least(f"{name}: hot functions", len(run.summary["hot_functions"]), 1)
        if name == "instrumented":
            probed = run.value("select count(*) from regions where name like 'run_%'")
            bench.at_least(f"{name}: runs of probed functions", probed, 6)
    counters = run.value("select count(distinct name) from rocpd_info_pmc")
    bench.at_least("GPU counters polled", counters, 5)


def kernels_in_steps(run: Traced) -> int:
    """Autograd launches from a thread of its own, so this goes by time. Each step synchronises."""
    begin, end = run.rows("""select min(start), max("end") from regions where name = 'step'""")[0]
    return int(run.value(f"select count(*) from kernels where start between {begin} and {end}"))


def pytorch(bench: Bench) -> None:
    train: Command = [*TRAIN, "--steps", str(STEPS)]
    theirs = int(printed(bench.run([*train, "--profile"]).stdout, "kernels"))
    for name, flags in [("training", []), ("training-sampled", ["-S"])]:
        run = Traced.run(bench, name, [*train, "--delay", "0.2"], *flags)
        expect(bench, f"{name}: kernels, against torch.profiler", kernels_in_steps(run), theirs)
        check_whole(bench, name, run)
        workers = "select count(distinct pid) from regions where name = 'read_sample'"
        expect(bench, f"{name}: DataLoader workers", run.value(workers), 2)
        blamed = [cause["name"] for gpu in run.summary["gpus"] for cause in gpu["idle_by"][:1]]
        # PyTorch's own range, inside the script's `load_batch`.
        loader = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
        expect(bench, f"{name}: blamed for the idle GPU", blamed, [loader])

    run = Traced.run(bench, "size", [*TRAIN, "--steps", "200"])
    size = (bench.scratch / "size/recording.rocsys").stat().st_size
    per_event = size / run.summary["trust"]["events_recorded"]
    bench.at_most("recording of 200 steps, for each event", per_event, 10, "bytes")

    run = Traced.run(bench, "two-profilers", [*train, "--profile"])
    expect(
        bench, "torch.profiler under rocsys: its kernels", printed(run.stdout, "kernels"), theirs
    )
    is_said = any("torch.profiler" in it for it in run.summary["trust"]["losses"])
    expect(bench, "torch.profiler under rocsys: the loss is reported", is_said, True)


def kill(bench: Bench) -> None:
    """Kills the whole job, launcher included, as a scheduler would."""
    command = [*launcher(bench, "killed"), *TRAIN, "--steps", "100000", "--progress"]
    settings = {**os.environ, **PLAIN_NAMES, "ROCSYS_USE_ROCPD": "ON"}
    job = subprocess.Popen(
        command,
        cwd=bench.scratch,
        env=settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    assert job.stdout
    steps = [float(line.split()[1]) for _, line in zip(range(60), job.stdout, strict=False)]
    os.killpg(job.pid, signal.SIGKILL)
    # The collector holds the other end of the pipe until its files are written.
    _, errors = job.communicate()
    if len(steps) < 60:
        raise CannotMeasure(f"the training ended by itself\n{errors}")
    run = Traced.open(bench, "killed", "")
    last = run.value('select max("end") from kernels') / 1e9
    bench.at_most("GPU work lost to SIGKILL", max(steps[-1] - last, 0), 0.25, "s")
    bench.report("whole steps with their kernels", f"{bisect.bisect(steps, last)} of 60")
    is_written = (bench.scratch / "killed/perfetto-trace.proto").stat().st_size > 0
    expect(bench, "the trace is written", is_written, True)
