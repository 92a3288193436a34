"""Unit tests for the parts of the plugin that need no lit."""

import sys
import tempfile
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "lit-plugin"))

from litguard_lit import command, crash_capture, external_shell, seccomp  # noqa: E402


def strip_wrappers(line, **environment):
    return command.strip_wrappers(command.Command(line.split(), "", "/", environment))


class StripWrappersTest(unittest.TestCase):
    def test_env_options_apply_to_environment(self):
        stripped = strip_wrappers("not env -u A --unset=B C=3 tool -u x", A="1", B="2")
        self.assertEqual((stripped.argv, stripped.environment), (["tool", "-u", "x"], {"C": "3"}))

    def test_ulimit_launcher_becomes_limits(self):
        variables = {"LIT_INTERNAL_ULIMIT_RLIMIT_STACK": "4096", "LIT_INTERNAL_ULIMIT_RLIMIT_AS": "-1"}
        stripped = strip_wrappers("python /lit/_launch_with_limit.py tool", **variables)
        self.assertEqual((stripped.argv, stripped.environment), (["tool"], {}))
        self.assertEqual(stripped.limits, (("RLIMIT_STACK", 4096),))


class CrashEvidenceTest(unittest.TestCase):
    def test_sanitizer_report_is_evidence(self):
        for text in ["==1==ERROR: AddressSanitizer: SEGV", "a.c:1:2: runtime error: overflow"]:
            self.assertRegex(text, crash_capture.CRASH_REPORT_PATTERN)

    def test_error_message_of_interpreter_is_no_evidence(self):
        self.assertNotRegex("runtime error: division by zero", crash_capture.CRASH_REPORT_PATTERN)

    def test_truncation_keeps_whole_lines(self):
        self.assertEqual(crash_capture.truncate_stderr("x" * 100_000 + "\nlast\n"), "last\n")


class ExternalShellTest(unittest.TestCase):
    def test_substitution_is_found_outside_single_quotes(self):
        for word in ["$(a)", "\"it's `a`'s\"", "<(a)", "${x:-$(a)}"]:
            self.assertTrue(external_shell.has_substitution(word), word)
        for word in ["'$(a)'", "$x", r"\`a\`"]:
            self.assertFalse(external_shell.has_substitution(word), word)

    def test_line_that_can_continue_after_failure_is_compound(self):
        for line in ["a; b", "a || b", "a && b", "a & b", "! a", "a $(b)", "a | eval b", "set +o pipefail", ". a"]:
            self.assertRegex(line, external_shell.COMPOUND_SYNTAX_PATTERN)
        self.assertNotRegex("a -set ./b 2>&1 <c |& d &>e", external_shell.COMPOUND_SYNTAX_PATTERN)

    def test_last_traced_command_with_prefix_is_found(self):
        trace = "+ tool -a 1\n++ echo 2\n+ tool -a '2 3'\n+ tool -b\n"
        self.assertEqual(external_shell.find_traced_command(trace, ["A=1", "tool", "-a"]), ["A=1", "tool", "-a", "2 3"])


class PrivilegedLauncherTest(unittest.TestCase):
    def is_privileged(self, argv, **scripts):
        with tempfile.TemporaryDirectory() as directory:
            for name, text in scripts.items():
                Path(directory, name + ".sh").write_text(text)
            return seccomp.PrivilegedLauncher(["sudo", "at"]).is_privileged(argv, argv[0], directory)

    def test_command_is_found_through_scripts(self):
        self.assertTrue(self.is_privileged(["sh", "outer.sh"], outer="./inner.sh", inner="x=$(sudo id)"))

    def test_name_outside_command_position_is_ignored(self):
        self.assertFalse(self.is_privileged(["sh", "own.sh"], own="echo RUN: at line 1; cat dir/at.ll own.sh"))

    def test_launcher_returns_result(self):
        self.assertEqual(seccomp.PrivilegedLauncher(["sudo"]).call_without_filter(abs, -1), 1)


if __name__ == "__main__":
    unittest.main()
