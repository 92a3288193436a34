use itertools::Itertools;

use super::*;

/// Analyzes a patch in which `-` and `+` mark the changed lines. A `}` in column 1 of the old
/// text ends a measured function.
fn analyze_patch(path: &str, patch: &str) -> SourceImpact {
    let (mut old_text, mut new_text) = (String::new(), String::new());
    let (mut old_line, mut new_line) = (1, 1);
    let (mut hunks, mut function_ends) = (Vec::<Hunk>::new(), Vec::new());
    for line in patch.split_inclusive('\n') {
        let (is_added, is_removed) = (line.starts_with('+'), line.starts_with('-'));
        let text = &line[usize::from(is_added || is_removed)..];
        let start = Hunk {
            old: old_line..old_line,
            new: new_line..new_line,
        };
        if !is_added {
            if text == "}\n" {
                function_ends.push(Position::new(old_line, 2));
            }
            old_text += text;
            old_line += 1;
        }
        if !is_removed {
            new_text += text;
            new_line += 1;
        }
        if is_added || is_removed {
            let start = hunks
                .pop_if(|last| last.old.end == start.old.start)
                .unwrap_or(start);
            hunks.push(Hunk {
                old: start.old.start..old_line,
                new: start.new.start..new_line,
            });
        }
    }
    SourceDiff::new(path, old_text.as_bytes(), new_text.as_bytes(), &hunks).analyze(&function_ends)
}

/// Returns the anchor lines of a patch of one function body, whose first line is line 1. `None`
/// means the whole function.
fn find_anchors(body_patch: &str) -> Option<Vec<u32>> {
    let mut impact = analyze_patch("a.cpp", &format!("int f() {{\n{body_patch}\n}}\n"));
    assert_eq!(impact.first_declaration_line, None);
    let lines = impact
        .functions
        .remove(0)
        .anchor_lines?
        .into_iter()
        .flatten();
    Some(lines.map(|line| line - 1).sorted().dedup().collect())
}

#[track_caller]
fn assert_anchors(body_patch: &str, expected: &[u32]) {
    assert_eq!(find_anchors(body_patch).as_deref(), Some(expected));
}

#[track_caller]
fn assert_modifies_declarations(patch: &str) {
    assert!(analyze_patch("a.cpp", patch).modifies_declarations);
}

#[track_caller]
fn assert_added_names(patch: &str, expected: &[&str]) {
    let impact = analyze_patch("a.h", patch);
    assert!(!impact.modifies_declarations && impact.first_declaration_line.is_some());
    let expected: Vec<&[u8]> = expected.iter().map(|name| name.as_bytes()).collect();
    assert_eq!(impact.added_names, expected);
}

#[test]
fn comments_and_indentation_have_no_impact() {
    let patch = "+// new\nint f() {\n-  return 1; /* a */\n+return 1;\n+\n}\n";
    assert_eq!(analyze_patch("a.c", patch), SourceImpact::default());
}

#[test]
fn line_endings_have_no_impact() {
    let diff = SourceDiff::new("a.c", b"int a;\nint b;\n", b"int a;\r\nint b;\r\n", &[]);
    assert_eq!(diff.analyze(&[]), SourceImpact::default());
}

#[test]
fn latin1_literal_change_is_detected() {
    let diff = SourceDiff::new("a.c", b"char *a = \"\xE9\";", b"char *a = \"\xE8\";", &[]);
    assert!(diff.analyze(&[]).modifies_declarations);
}

#[test]
fn modified_statement_anchors_at_its_line() {
    assert_anchors(" a();\n-b(1);\n+b(2);\n c();", &[2]);
}

#[test]
fn modified_operand_anchors_at_statement_start() {
    assert_anchors(" if (a &&\n b &&\n-c)\n+c || d)\n e();", &[1, 3]);
}

#[test]
fn inserted_statement_anchors_at_next_statement() {
    assert_anchors(" if (a) {\n+b();\n c();\n }", &[2]);
}

#[test]
fn insertion_at_block_end_anchors_at_previous_statement() {
    assert_anchors(" if (a) {\n if (b)\n return 1;\n+c();\n }", &[2]);
}

#[test]
fn insertion_into_unbraced_branch_anchors_at_condition() {
    assert_anchors(" if (a)\n+b();\n c();", &[1, 2]);
}

#[test]
fn added_else_anchors_at_condition() {
    assert_anchors(" if (a) {\n b();\n }\n+else c();\n d();", &[1, 4]);
}

#[test]
fn added_branch_in_chain_anchors_at_first_condition() {
    let patch = " x();\n if (a) {\n b();\n+ } else if (c) {\n+d();\n } else {\n e();\n }";
    assert_anchors(patch, &[2, 3]);
}

#[test]
fn blank_line_in_raw_string_is_an_edit() {
    assert_anchors(" a();\n puts(R\"(x\n+\n y)\");", &[2]);
}

#[test]
fn comment_marker_in_raw_string_is_an_edit() {
    assert_anchors(" puts(R\"(x\n+// y\n z)\");", &[1]);
}

#[test]
fn opened_comment_anchors_at_commented_lines() {
    assert_anchors(" a();\n+/*\n b();\n+*/\n c();", &[2]);
}

#[test]
fn added_case_anchors_at_default_label() {
    let patch = " switch (a) {\n case 1:\n break;\n+case 2:\n+return 2;\n default:\n b();\n }";
    assert_anchors(patch, &[4]);
}

#[test]
fn added_case_without_default_anchors_after_switch() {
    let patch = " switch (a) {\n case 1: {\n return 1;\n }\n+case 2:\n+return 2;\n }\n b();";
    assert_anchors(patch, &[6]);
}

#[test]
fn added_case_anchors_at_fallthrough() {
    let patch = " switch (a) {\n case 1:\n b();\n+case 2:\n+c();\n case 3:\n default:\n d();\n }";
    assert_anchors(patch, &[3, 5]);
}

#[test]
fn changed_label_anchors_at_label_and_default() {
    let patch = " switch (a) {\n-case 1:\n+case 2:\n return 1;\n default:\n b();\n }";
    assert_anchors(patch, &[2, 4]);
}

#[test]
fn added_case_beside_macro_anchors_at_switch() {
    let patch = " switch (a) {\n+case 2: return 2;\n OTHER_CASES\n }\n b();";
    assert_anchors(patch, &[1, 2]);
}

#[test]
fn macro_in_switch_anchors_at_switch() {
    let patch = " switch (a) {\n case 1:\n b();\n+HANDLE(3)\n case 2:\n c();\n }";
    assert_anchors(patch, &[1, 3]);
}

#[test]
fn unreachable_call_in_switch_anchors_at_switch() {
    let patch = " switch (a) {\n case 1:\n break;\n+handle(3);\n case 2:\n c();\n }";
    assert_anchors(patch, &[1]);
}

#[test]
fn declaration_in_switch_anchors_at_switch() {
    let patch = " switch (a) {\n case 1:\n+static int b;\n break;\n case 2:\n c(b);\n }";
    assert_anchors(patch, &[1, 3]);
}

#[test]
fn nested_switch_does_not_reach_outer_default() {
    let patch = " switch (a) {\n case 1:\n+switch (b) { case 1: c(); }\n d();\n default:;\n }";
    assert_anchors(patch, &[3]);
}

#[test]
fn declaration_beside_goto_affects_whole_function() {
    assert_eq!(find_anchors(" goto end;\n+int a;\n end:\n b(a);"), None);
}

#[test]
fn insertion_next_to_directive_affects_whole_function() {
    assert_eq!(find_anchors("+a();\n#if B\n b();\n#endif"), None);
}

#[test]
fn shifted_line_macro_is_an_anchor() {
    let patch = "#define HERE __LINE__\n+\nint f() {\n a();\n return HERE;\n}\n";
    let impact = analyze_patch("a.c", patch);
    let anchors = impact.functions[0].anchor_lines.as_deref();
    assert_eq!(anchors, Some(std::slice::from_ref(&(4..=4))));
}

#[test]
fn rust_edit_affects_whole_function() {
    let impact = analyze_patch("a.rs", "fn f() {\n a();\n-b();\n+c();\n}\n");
    assert_eq!(impact.functions[0].anchor_lines, None);
}

#[test]
fn signature_edit_modifies_declarations() {
    assert_modifies_declarations("-int f(int a) {\n+int f(long a) {\n return a;\n}\n");
}

#[test]
fn constexpr_body_edit_modifies_declarations() {
    assert_modifies_declarations("constexpr int f() {\n-return 1;\n+return 2;\n}\n");
}

#[test]
fn directive_in_body_modifies_declarations() {
    assert_modifies_declarations("int f() {\n+#define A 1\n return 1;\n}\n");
}

#[test]
fn split_function_modifies_declarations() {
    assert_modifies_declarations("void f() {\n a();\n+} void g() {\n b();\n}\n");
}

#[test]
fn space_before_macro_parameters_modifies_declarations() {
    assert_modifies_declarations("-#define F(x) x\n+#define F (x) x\n");
}

#[test]
fn data_member_modifies_declarations() {
    assert_modifies_declarations("struct A {\n+int b;\n int c;\n};\n");
}

#[test]
fn virtual_function_modifies_declarations() {
    assert_modifies_declarations("struct A {\n+virtual int b();\n int c;\n};\n");
}

#[test]
fn renumbering_enumerator_modifies_declarations() {
    assert_modifies_declarations("enum A {\n B,\n+C,\n D,\n};\n");
}

#[test]
fn specialization_modifies_declarations() {
    assert_modifies_declarations("+template <> struct A<int> {};\nint b;\n");
}

#[test]
fn macro_invocation_modifies_declarations() {
    assert_modifies_declarations("int a;\n+REGISTER(b);\n");
}

#[test]
fn new_function_and_variable_add_names() {
    let patch =
        "namespace n {\n+static int a(int b) { return b; }\n+const int c = 1;\n int d;\n }\n";
    assert_added_names(patch, &["a", "c"]);
}

#[test]
fn new_member_function_adds_name() {
    assert_added_names(
        "class A {\npublic:\n+bool b() const;\n int c;\n};\n",
        &["b"],
    );
}

#[test]
fn appended_enumerator_adds_name() {
    assert_added_names("-enum A { B, C };\n+enum A { B, C , D };\n", &["D"]);
}

#[test]
fn arbitrary_patches_do_not_panic() {
    const PIECES: [&str; 24] = [
        "{",
        "}",
        "}",
        "(",
        ")",
        ";",
        ":",
        "a",
        "MACRO",
        "if",
        "else",
        "switch (a) {",
        "case 1:",
        "default:",
        "break;",
        "#if A",
        "/*",
        "*/",
        "R\"(",
        ")\"",
        "enum",
        "struct",
        ",",
        "__LINE__",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let mut patch = String::from(["", "int f() {\n"][random.usize(..2)]);
        for _ in 0..random.usize(..14) {
            patch += ["", "", "", "+", "-"][random.usize(..5)];
            patch += PIECES[random.usize(..PIECES.len())];
            patch += "\n";
        }
        for function in analyze_patch("a.cpp", &(patch + "}\n")).functions {
            assert!(function.body_lines.start() <= function.body_lines.end());
        }
    }
}
