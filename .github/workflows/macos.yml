# GitHub's Macs are virtual machines without a Neural Engine. They show that compiling, predicting
# on the CPU, planning, signing and tracing work; the self-test skips what needs the engine.
name: macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: macos-15, python: "3.10" }
          - { os: macos-26, python: "3.13" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: pyproject.toml
      - name: Install
        id: install
        run: python -m pip install --editable '.[test]'
      - name: Tests
        run: python -m pytest -n auto
      - name: Self-test
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: |
          anescope doctor
          anescope doctor --self-test --output "$RUNNER_TEMP/self-test.zip"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: self-test-${{ matrix.os }}
          path: ${{ runner.temp }}/self-test.zip
