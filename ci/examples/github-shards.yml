# Builds once, runs the suite in four shards, then merges them and evaluates the gate. Copy to
# .github/workflows/. Replace OWNER with the owner of your copy of litguard, and the Build step with
# your own.
name: Sharded tests
on:
  pull_request:
  # A push runs every test and caches the baseline for later pull requests.
  push:
    branches: [main]
permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - uses: OWNER/litguard@main
        with:
          install-only: true
      - name: Build
        run: |
          sudo apt-get update
          sudo apt-get install -y clang llvm libclang-rt-dev ninja-build
          flags='-fprofile-instr-generate -fcoverage-mapping'
          CC=clang CXX=clang++ CFLAGS=$flags CXXFLAGS=$flags cmake -B build -G Ninja
          ninja -C build
      - name: Pack the build
        run: |
          # The shards' checkouts are newer than the binaries. The stamp proves that they match.
          litguard stamp build
          # An artifact does not preserve file permissions.
          tar -cf build.tar build
      - uses: actions/upload-artifact@v7
        with:
          name: build
          path: build.tar

  test:
    needs: build
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          name: build
      - name: Unpack the build
        run: |
          sudo apt-get update
          sudo apt-get install -y llvm
          pipx install lit
          tar -xf build.tar
          rm build.tar
      - uses: OWNER/litguard@main
        with:
          command: lit -sv build/test
          shard: ${{ matrix.shard }}/${{ strategy.job-total }}
          artifact-name: litguard-shard-${{ matrix.shard }}
          baseline: true
          select: true

  # Make this job the required check. It fails if a test or the gate failed, or a shard is missing.
  coverage:
    needs: test
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - uses: OWNER/litguard@main
        with:
          combine: litguard-shard-*
          min-patch: 80
          baseline: true
