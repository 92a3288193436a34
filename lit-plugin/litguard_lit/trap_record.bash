# shellcheck shell=bash
# shellcheck disable=SC2154  # trap.bash assigns the variables.
# Sourced by trap.bash after a command has failed, so that a passing test does not parse it.

# Usage: __litguard_write_record TRIGGER STATUSES
__litguard_write_record() {
  local IFS=' ' limits='' record command_count=${#__litguard_commands[@]}
  # The last two commands belong to the EXIT trap.
  [[ $1 == exit ]] && ((command_count)) && command_count=$((command_count - 2))
  record=$__litguard_directory/$command_count
  # A subshell that has recorded this crash returns the same status to its parent.
  [[ -e $record.subshell ]] && return
  ((BASH_SUBSHELL)) && record=$record.$BASHPID
  record=$record.record
  command -p mkdir -p "$__litguard_directory"
  [[ -n ${__litguard_fork_index-} ]] && : >|"$__litguard_directory/$__litguard_fork_index.subshell"
  [[ " ${__litguard_commands[*]}" == *' ulimit '* ]] && limits=$(LC_ALL=C ulimit -a)
  {
    printf '%s\0' "$1" "$2" "$__litguard_script" "$PWD" "$(declare -p)" "$limits" "$BASH_COMMAND" \
      "$__litguard_last_line" "$command_count" "${__litguard_commands[@]:0:command_count}"
    command -p env -0
  } >|"$record"
  # The rest of the script can delete the inputs, so they are copied now.
  [[ $1 == exit && ($BASH_SUBSHELL == 0 || $2 != *[12][3-5][0-9]*) ]] ||
    "$__litguard_python" -I -c 'import sys; sys.path.append(sys.argv[1])
from litguard_lit import external_shell; external_shell.capture_during_script(sys.argv[2])' \
      "$__litguard_package" "$record" </dev/null >/dev/null
}
