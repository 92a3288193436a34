//! Ranks functions and instructions by how closely the crash output describes them.

use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::FxHashSet;

use crate::llvm::ir::{Function, Instruction};
use crate::triage::reduction::ReductionHints;

/// The SelectionDAG and GlobalISel opcodes whose names differ from those of IR instructions.
const OPCODE_ALIASES: &[(&str, &[&str])] = &[
    ("extractelement", &["extract_vector_elt"]),
    (
        "insertelement",
        &["insert_vector_elt", "build_vector", "scalar_to_vector"],
    ),
    (
        "shufflevector",
        &[
            "vector_shuffle",
            "shuffle_vector",
            "concat_vectors",
            "extract_subvector",
        ],
    ),
    ("icmp", &["setcc", "br_cc", "select_cc"]),
    ("fcmp", &["setcc", "br_cc", "select_cc"]),
    ("select", &["vselect", "select_cc"]),
    ("sext", &["sign_extend", "sign_extend_inreg", "sext_inreg"]),
    ("zext", &["zero_extend", "any_extend", "anyext"]),
    ("trunc", &["truncate"]),
    ("fpext", &["fp_extend"]),
    ("fptrunc", &["fp_round"]),
    ("fptosi", &["fp_to_sint"]),
    ("fptoui", &["fp_to_uint"]),
    ("sitofp", &["sint_to_fp"]),
    ("uitofp", &["uint_to_fp"]),
    ("lshr", &["srl"]),
    ("ashr", &["sra"]),
    ("getelementptr", &["ptr_add"]),
    (
        "alloca",
        &[
            "dynamic_stackalloc",
            "dyn_stackalloc",
            "frame_index",
            "frameindex",
        ],
    ),
];

pub struct CrashHints {
    function: Option<String>,
    /// The lowercase words of the error message, without GlobalISel's `g_` prefix.
    words: FxHashSet<String>,
    /// The `%name` of each IR value that the output mentions.
    value_names: FxHashSet<String>,
    /// The start of each vector type of the error message, such as `<4 x `.
    vector_prefixes: Vec<String>,
}

impl CrashHints {
    pub fn new(hints: &ReductionHints) -> Self {
        static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[a-z_][a-z0-9_.]*").unwrap());
        static VALUE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"%(?:ir\.)?([A-Za-z_][A-Za-z0-9_.]*)").unwrap());
        static VECTOR: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?:<|v)([0-9]+)(?: x |[if][0-9])").unwrap());
        let output = hints
            .stderr
            .split("PLEASE submit a bug report")
            .next()
            .unwrap_or_default();
        let error_line = output
            .lines()
            .find(|line| line.contains("ERROR") || line.contains("error"));
        let message = error_line
            .unwrap_or(output)
            .replace("Cannot select", "")
            .to_ascii_lowercase();
        Self {
            function: hints.function.clone(),
            words: WORD
                .find_iter(&message)
                .map(|word| word.as_str().trim_prefix("g_").to_owned())
                .collect(),
            value_names: VALUE
                .captures_iter(output)
                .map(|captures| format!("%{}", &captures[1]))
                .collect(),
            vector_prefixes: VECTOR
                .captures_iter(&message)
                .map(|captures| format!("<{} x ", &captures[1]))
                .collect(),
        }
    }

    pub fn names_function(&self, function: &Function) -> bool {
        self.function.as_deref() == Some(function.name[1..].trim_matches('"'))
    }

    /// Returns a higher score for an instruction that is more likely to cause the crash.
    pub fn score_instruction(&self, instruction: &Instruction) -> u8 {
        let mut names = instruction
            .result
            .iter()
            .chain(instruction.list_used_locals());
        let has_name = names.any(|name| self.value_names.contains(&**name));
        let has_vector = self
            .vector_prefixes
            .iter()
            .any(|prefix| instruction.list_texts().any(|text| text.contains(prefix)));
        4 * u8::from(self.names_operation(instruction))
            + 2 * u8::from(has_name)
            + u8::from(has_vector)
    }

    fn names_operation(&self, instruction: &Instruction) -> bool {
        if let Some(intrinsic) = instruction
            .get_callee()
            .and_then(|callee| callee.strip_prefix("@llvm."))
        {
            // `llvm.pow.f32` is selected as `fpow`.
            let stem = intrinsic.split('.').next().unwrap_or_default();
            let full_name = format!("llvm.{intrinsic}");
            return self.words.iter().any(|word| {
                word == stem
                    || word.strip_prefix('f') == Some(stem)
                    || word.contains('.') && full_name.starts_with(word)
            });
        }
        let opcode = instruction.opcode();
        let aliases = OPCODE_ALIASES
            .iter()
            .find(|(name, _)| *name == opcode)
            .map_or(&[][..], |(_, aliases)| aliases);
        self.words.contains(opcode) || aliases.iter().any(|&alias| self.words.contains(alias))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::llvm::ir::Module;

    /// Returns the index of the instruction with the highest score for `stderr`.
    fn find_best_instruction(stderr: &str) -> usize {
        let text = "define void @f() {
            %a = extractelement <2 x i8> undef, i32 0
            %b = extractelement <4 x i8> undef, i32 0
            %c = call float @llvm.pow.f32(float 1.0, float 1.0)
            %d = select i1 true, i8 %a, i8 %b
        }";
        let module = Module::parse(text).unwrap();
        let hints = CrashHints::new(&ReductionHints {
            stderr: stderr.into(),
            ..ReductionHints::default()
        });
        let instructions = module
            .list_functions()
            .flat_map(Function::list_instructions)
            .enumerate();
        instructions
            .max_by_key(|(_, instruction)| hints.score_instruction(instruction))
            .unwrap()
            .0
    }

    #[test]
    fn global_isel_message_selects_opcode_and_width() {
        let stderr = "LLVM ERROR: unable to legalize instruction: %1:_(s8) = G_EXTRACT_VECTOR_ELT %0:_(<2 x s8>)";
        assert_eq!(find_best_instruction(stderr), 0);
    }

    #[test]
    fn selection_dag_message_selects_intrinsic() {
        assert_eq!(
            find_best_instruction("LLVM ERROR: Cannot select: 0x1: f32 = fpow 0x2, 0x3"),
            2
        );
    }
}
