//! Edits that remove chunks of instructions.

use crate::triage::reduce::candidate::{Edit, list_chunks};
use crate::triage::reduce::llvm_ir::editor::Editor;

/// Removes each chunk of `length` instructions, except terminators and exception pads.
pub fn remove_chunks(editor: &Editor, length: usize) -> Vec<Edit<'_>> {
    let mut edits = Vec::new();
    for original in editor.analysis().functions() {
        for chunk in list_chunks(original.function().list_instructions().count(), length) {
            edits.extend(editor.create_variants(original, move |function| {
                let mut index = 0;
                let mut has_changed = false;
                function.retain_instructions(|instruction| {
                    let is_removed = chunk.contains(&index)
                        && !instruction.is_terminator()
                        && !instruction.is_exception_pad();
                    index += 1;
                    has_changed |= is_removed;
                    !is_removed
                });
                has_changed
            }));
        }
    }
    edits
}
