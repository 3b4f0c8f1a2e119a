import nvtx


@nvtx.annotate()
def decorated():
    nvtx.mark("tick", domain="app")


for step in range(1, 5):
    with nvtx.annotate("step", domain="app", payload=step), nvtx.annotate(f"body {step}"):
        decorated()
nvtx.end_range(nvtx.start_range("started"))
