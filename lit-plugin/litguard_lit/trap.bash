# shellcheck shell=bash
# Sourced through BASH_ENV by the bash that runs a test. Before each command it checks the statuses
# of the previous pipeline, and writes a record for external_shell.py if one can be a crash.

__litguard_directory=$LITGUARD_INTERNAL_RECORDS
__litguard_python=$LITGUARD_INTERNAL_PYTHON
__litguard_script=$LITGUARD_INTERNAL_SCRIPT
__litguard_pattern=$LITGUARD_INTERNAL_PATTERN
__litguard_is_plain=$LITGUARD_INTERNAL_IS_PLAIN
__litguard_package=${BASH_SOURCE[0]%/*/*}
__litguard_subshell=$BASH_SUBSHELL
__litguard_commands=()
__litguard_line=0 __litguard_last_line=0
if [[ -n $LITGUARD_INTERNAL_BASH_ENV ]]; then
  BASH_ENV=$LITGUARD_INTERNAL_BASH_ENV
  # shellcheck source=/dev/null
  . "$BASH_ENV"
else
  unset BASH_ENV
fi
unset "${!LITGUARD_INTERNAL_@}"

# The file replaces this function.
__litguard_write_record() {
  # shellcheck source=/dev/null
  . "$__litguard_package/litguard_lit/trap_record.bash" && __litguard_write_record "$@"
}

# shellcheck disable=SC2016  # The trap expands it.
__litguard_exit_trap='{ __litguard_last_line=$__litguard_line __litguard_statuses="${PIPESTATUS[*]}"; trap - DEBUG; [[ $__litguard_statuses != *[1-9]* ]] || __litguard_write_record exit "$__litguard_statuses"; } 2>/dev/null'
trap -- "$__litguard_exit_trap" EXIT

# If any failure ends the script, the number of its last line identifies the pipeline. The trace
# prefix records it, and expands to nothing more. A DEBUG trap costs five times as much.
if [[ $__litguard_is_plain ]]; then
  # shellcheck disable=SC2016  # The trace expands it.
  PS4+='${PS4:0:(__litguard_line = LINENO) * 0}'
  return
fi

# Hides LLVM_PROFILE_FILE from a program that the test has built. With a seccomp filter, litguard
# does this when the program starts, and __litguard_pattern is empty.
__litguard_select_profile_path() {
  local IFS=' ' word words
  [[ ${LLVM_PROFILE_FILE-} == "$__litguard_pattern" ]] || return 0
  export LLVM_PROFILE_FILE
  read -ra words <<<"$BASH_COMMAND"
  for word in "${words[@]}"; do
    [[ $word == *=* || ${word##*/} == not || ${word##*/} == env || $word == --crash ]] && continue
    if [[ $word == */* && -x $word && $word -nt $__litguard_script && $(command -p head -c 4 "$word") == ?ELF ]]; then
      export -n LLVM_PROFILE_FILE
    fi
    return 0
  done
}

# Usage: __litguard_step STATUSES LAST_ARGUMENT. The last argument preserves $_.
__litguard_step() {
  if ((BASH_SUBSHELL != __litguard_subshell)); then
    __litguard_subshell=$BASH_SUBSHELL __litguard_fork_index=${#__litguard_commands[@]}
    trap -- "$__litguard_exit_trap" EXIT
  elif [[ $1 == *[12][3-5][0-9]* ]]; then
    __litguard_write_record step "$1"
  fi
  [[ -z $__litguard_pattern ]] || __litguard_select_profile_path
  __litguard_commands+=("$BASH_COMMAND")
}

set -o functrace
trap -- '{ __litguard_step "${PIPESTATUS[*]}" "$_"; } 2>/dev/null' DEBUG
