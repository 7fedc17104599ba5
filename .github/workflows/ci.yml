name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    name: All checks, on Linux
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      UV_TORCH_BACKEND: cpu # the default build would fill the runner's disk
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - name: Install the CPU build of torch
        run: |
          python3 -m venv .venv
          pipx run uv pip install --python .venv --constraint constraints.txt torch
      - run: bash .ci/run

  demo:
    name: The demo, on Apple silicon
    runs-on: macos-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - run: make demo
      - uses: actions/upload-artifact@v4
        with:
          name: The demo's report
          path: results/demo/report.html
          if-no-files-found: error
