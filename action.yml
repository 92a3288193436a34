name: litguard
description: Run a lit suite with exact coverage, a gate on the changed lines, test selection and crash triage.
branding:
  icon: shield
  color: green

inputs:
  command:
    description: The bash command that runs lit, such as `ninja -C build check-all`.
  min-patch:
    description: The minimum coverage of the changed lines, in percent. With no threshold and no `base`, they are only annotated.
  base:
    description: The branch, tag or commit to compare with, or `none`. By default, the pull request's base.
  baseline:
    description: If `true`, a push caches its run, and a pull request reports the coverage that it loses against that run.
    default: "false"
  select:
    description: If `true`, a pull request runs only the tests that it can affect. Implies `baseline`.
    default: "false"
  baseline-name:
    description: Jobs with the same name share baselines. By default, it is derived from the job, its matrix and `command`.
  shard:
    description: Run one shard of the suite, such as `2/4`. A later job merges the shards with `combine`.
  combine:
    description: In place of `command`, merge the artifacts whose names match this pattern, and evaluate the gate.
  working-directory:
    description: The directory to run in.
    default: .
  out:
    description: The output directory, relative to the working directory.
    default: litguard-out
  artifact-name:
    description: The name of the uploaded output directory, or `none`. By default, litguard-JOB-INDEX.
  retention-days:
    description: How long the artifact is kept. By default, the repository's setting.
  binary:
    description: An installed litguard. By default, the action's source is built and cached.
  install-only:
    description: If `true`, only build litguard and add it to PATH.
    default: "false"

outputs:
  status:
    description: litguard's exit status. 0 is success, 1 a failed test or gate, 2 a usage error, 3 incomplete data.
    value: ${{ steps.run.outputs.status }}
  run-folder:
    description: The absolute path of the output directory.
    value: ${{ steps.run.outputs.run-folder }}
  tests:
    description: The number of tests that ran.
    value: ${{ steps.run.outputs.tests }}
  omitted:
    description: The number of tests that `select` omitted.
    value: ${{ steps.run.outputs.omitted }}
  failed:
    description: The number of tests that failed.
    value: ${{ steps.run.outputs.failed }}
  crashes:
    description: The number of distinct crashes.
    value: ${{ steps.run.outputs.crashes }}
  line-coverage:
    description: The coverage of all lines, in percent; empty if nothing was measured or tests were omitted.
    value: ${{ steps.run.outputs.line-coverage }}
  patch-coverage:
    description: The coverage of the changed lines, in percent; empty if there are none.
    value: ${{ steps.run.outputs.patch-coverage }}
  lost-lines:
    description: The number of unchanged lines that lost their coverage; empty without a baseline.
    value: ${{ steps.run.outputs.lost-lines }}
  gate:
    description: passed, failed or incomplete; empty without a base.
    value: ${{ steps.run.outputs.gate }}
  artifact-url:
    description: The download URL of the output directory, which contains the HTML report.
    value: ${{ steps.upload.outputs.artifact-url }}

runs:
  using: composite
  steps:
    - name: Locate litguard
      id: locate
      shell: bash
      run: exec "$GITHUB_ACTION_PATH/ci/action/locate"
      env:
        INPUT_BINARY: ${{ inputs.binary }}

    - name: Restore litguard
      id: cache
      if: steps.locate.outputs.cache-key != ''
      uses: actions/cache/restore@v6
      with:
        path: ${{ steps.locate.outputs.binary }}
        key: ${{ steps.locate.outputs.cache-key }}

    - name: Build litguard
      if: steps.locate.outputs.cache-key != '' && steps.cache.outputs.cache-hit != 'true'
      shell: bash
      run: exec "$GITHUB_ACTION_PATH/ci/action/build"
      env:
        ACTION_BINARY: ${{ steps.locate.outputs.binary }}

    # actions/cache would save only after a successful job.
    - name: Cache litguard
      if: steps.locate.outputs.cache-key != '' && steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v6
      with:
        path: ${{ steps.locate.outputs.binary }}
        key: ${{ steps.locate.outputs.cache-key }}

    - name: List the baseline's cache keys
      id: baseline
      if: inputs.install-only != 'true' && (inputs.baseline == 'true' || inputs.select == 'true')
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      run: exec "$ACTION_BINARY" github baseline-keys
      env:
        ACTION_BINARY: ${{ steps.locate.outputs.binary }}
        ACTION_MATRIX: ${{ toJSON(matrix) }}
        INPUT_BASE: ${{ inputs.base }}
        INPUT_BASELINE_NAME: ${{ inputs.baseline-name }}
        INPUT_COMBINE: ${{ inputs.combine != '' && steps.locate.outputs.shard-directory || '' }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_SELECT: ${{ inputs.select }}
        INPUT_SHARD: ${{ inputs.shard }}

    - name: Restore the baseline
      if: steps.baseline.outputs.key != ''
      uses: actions/cache/restore@v6
      with:
        path: ${{ steps.baseline.outputs.path }}
        key: ${{ steps.baseline.outputs.key }}
        restore-keys: ${{ steps.baseline.outputs.restore-keys }}

    - name: Download the shards
      if: inputs.combine != ''
      uses: actions/download-artifact@v8
      with:
        pattern: ${{ inputs.combine }}
        path: ${{ steps.locate.outputs.shard-directory }}

    # To cancel a job, the runner signals only the step's process, so litguard must replace bash.
    - name: Run litguard
      id: run
      if: inputs.install-only != 'true'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      run: exec "$ACTION_BINARY" github run
      env:
        ACTION_BINARY: ${{ steps.locate.outputs.binary }}
        ACTION_MATRIX: ${{ toJSON(matrix) }}
        INPUT_BASE: ${{ inputs.base }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_BASELINE_NAME: ${{ inputs.baseline-name }}
        INPUT_COMBINE: ${{ inputs.combine != '' && steps.locate.outputs.shard-directory || '' }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_MIN_PATCH: ${{ inputs.min-patch }}
        INPUT_OUT: ${{ inputs.out }}
        INPUT_SELECT: ${{ inputs.select }}
        INPUT_SHARD: ${{ inputs.shard }}

    - name: Cache the baseline
      if: always() && steps.run.outputs.baseline-key != ''
      uses: actions/cache/save@v6
      with:
        path: ${{ steps.run.outputs.baseline-path }}
        key: ${{ steps.run.outputs.baseline-key }}

    - name: Upload the output directory
      id: upload
      if: always() && steps.run.outputs.run-folder != '' && inputs.artifact-name != 'none'
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact-name || format('litguard-{0}-{1}', github.job, strategy.job-index) }}
        path: ${{ steps.run.outputs.run-folder }}
        retention-days: ${{ inputs.retention-days }}
        overwrite: true
