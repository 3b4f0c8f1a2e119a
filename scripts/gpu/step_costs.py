"""What tracing adds to a step of GPT-2."""

from costs import bare_cupti, nsys
from harness import Bench
from runs import GPT2, launcher
from turns import Rival, race

# By default, the operators of one step in so many are recorded.
SAMPLING_GAP = 64


def launch_bound(bench: Bench, work: str, steps: int) -> None:
    bare = bare_cupti(bench, "KERNELS_ONLY=1")
    rivals = {
        "no tool": Rival(copies=2),
        "CUPTI's kernel records": Rival(bare, copies=3),
        "rocsys": Rival(launcher(bench, "out"), copies=3),
        "rocsys --operators all": Rival(launcher(bench, "out", "--operators", "all"), copies=2),
        "rocsys --use-python off": Rival(launcher(bench, "out", "--use-python=off"), copies=2),
        "nsys": Rival(nsys(), copies=2),
        "torch.profiler with shapes and stacks": Rival(options=["--observer", "profiler"]),
    }
    medians = race(bench, work, [*GPT2, work], rivals, steps, 50)
    plain, floor, default, everything, _, theirs, profiler = medians.values()
    # The median is a step without operators, so the share of those with them is added.
    default += (everything - default) / SAMPLING_GAP
    bench.at_most(f"{work}, rocsys over CUPTI's kernel records", default / floor, 1.05, "x")
    share = (default - plain) / (theirs - plain)
    bench.at_most(f"{work}, added time over nsys's", share, 0.6, "x")
    share = (everything - plain) / (profiler - plain)
    bench.at_most(f"{work}, all operators, added time over torch.profiler's", share, 1 / 3, "x")


def training(bench: Bench) -> None:
    launch_bound(bench, "train", 3)


def generation(bench: Bench) -> None:
    launch_bound(bench, "generate", 1)


def gpu_bound(bench: Bench) -> None:
    rivals = {"no tool": Rival(), "rocsys": Rival(launcher(bench, "out"))}
    plain, default = race(bench, "large", [*GPT2, "large"], rivals, 4, 15).values()
    bench.at_most("large, rocsys over no tool", default / plain, 1.01, "x")
