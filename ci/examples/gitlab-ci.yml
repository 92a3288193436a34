# Copy to .gitlab-ci.yml. Replace OWNER with the owner of your copy of litguard, and the cmake and
# ninja lines with your own build.
test:
  image: rust:1-trixie
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  variables:
    # The gate needs the history back to the merge base.
    GIT_DEPTH: "0"
  cache:
    key: litguard
    paths: [.litguard]
    when: always
  before_script:
    - apt-get update && apt-get install -y clang llvm libclang-rt-dev cmake ninja-build python3
    - cargo install --locked --root .litguard --git https://github.com/OWNER/litguard
    - export PATH="$PWD/.litguard/bin:$PATH"
  script:
    - flags='-fprofile-instr-generate -fcoverage-mapping'
    - CC=clang CXX=clang++ CFLAGS=$flags CXXFLAGS=$flags cmake -B build -G Ninja
    - ninja -C build
    # A merged results pipeline runs on a merge into the target's tip, so that is its base.
    - base=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}
    - litguard run ${base:+--base "$base" --min-patch 80} -- ninja -C build check
  artifacts:
    when: always
    paths: [litguard-out/]
    reports:
      junit: litguard-out/junit.xml
      # Shows the covered and uncovered lines in a merge request's diff.
      coverage_report:
        coverage_format: cobertura
        path: litguard-out/coverage.cobertura.xml
