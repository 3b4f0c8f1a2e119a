name: Checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      # scripts/test installs Debian 12's packages.
      image: rust:1.95-bookworm
      # The tests attach to processes, open perf events and make namespaces.
      options: --privileged --init --shm-size 2g
    env:
      CARGO_INCREMENTAL: "0"
    steps:
      - uses: actions/checkout@v4
        with:
          # A test installs from this checkout as a git URL, so it gets the whole history.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Prepare the container
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          rustup component add clippy rustfmt
          # The runner's Ubuntu forbids these to the tests that drop root.
          sysctl kernel.yama.ptrace_scope=0 kernel.perf_event_paranoid=2
      - run: scripts/lint
      # The tests that need AMD's data are skipped here, and counted at the end.
      - run: scripts/test --locked --no-fail-fast
