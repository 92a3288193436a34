# Copy to .github/workflows/. Replace OWNER with the owner of your copy of litguard, and the Build
# step with your own.
name: Tests
on:
  pull_request:
  # A push runs every test and caches the baseline for later pull requests.
  push:
    branches: [main]
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - name: Build
        run: |
          sudo apt-get update
          sudo apt-get install -y clang llvm libclang-rt-dev ninja-build
          flags='-fprofile-instr-generate -fcoverage-mapping'
          CC=clang CXX=clang++ CFLAGS=$flags CXXFLAGS=$flags cmake -B build -G Ninja
          ninja -C build
      - uses: OWNER/litguard@main
        with:
          command: ninja -C build check
          min-patch: 80
          baseline: true
          select: true
