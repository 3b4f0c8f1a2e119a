"""A training loop, as far as a tracer can tell."""

import nvtx

for _ in range(110):
    with nvtx.annotate("step"):
        sum(range(1000))
