name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  all:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      TORCH_INDEX: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run

  engine:
    name: The C++ tests with clang, and on ARM
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, compiler: clang++ }
          - { runner: ubuntu-24.04-arm, compiler: g++ }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    env:
      CXX: ${{ matrix.compiler }}
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install --yes doctest-dev ninja-build
      - run: |
          cmake -S engine -B build/engine-tests -G Ninja -DGRADWAVE_TESTS=ON
          cmake --build build/engine-tests
          build/engine-tests/engine_tests
