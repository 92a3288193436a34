//! Writes the lcov format exactly as `llvm-cov export -format=lcov` does.

use std::io::Write;

use anyhow::Result;
use rayon::prelude::*;

use super::text_buffer::TextBuffer;
use crate::coverage::evaluate::llvm_view::{LlvmCovBranch, LlvmCovFile};
use crate::coverage::index::CoverageIndex;
use crate::coverage::model::{FunctionCoverage, Ratio};

/// Bounds the memory for formatted records.
const FILES_PER_THREAD: usize = 4;

pub fn write_lcov(output: &mut dyn Write, index: &CoverageIndex) -> Result<()> {
    for files in index
        .files()
        .chunks(FILES_PER_THREAD * rayon::current_num_threads())
    {
        let records = files.par_iter().map(|file| {
            Ok(match index.read_llvm_view(file)? {
                Some(view) => format_lcov_record(
                    &file.source.recorded_path,
                    &view,
                    &index.read_functions(file)?,
                ),
                None => String::new(),
            })
        });
        for record in records.collect::<Result<Vec<_>>>()? {
            output.write_all(record.as_bytes())?;
        }
    }
    Ok(())
}

/// `functions` are those of the file's `FileCoverage`.
pub fn format_lcov_record(
    path: &str,
    coverage: &LlvmCovFile,
    functions: &[FunctionCoverage],
) -> String {
    let counted_functions = functions
        .iter()
        .zip(&coverage.function_counts)
        .filter_map(|(function, count)| Some((function, (*count)?)));
    let names_size: usize = functions
        .iter()
        .map(|function| function.name.len() + 12)
        .sum();
    let mut record = TextBuffer::with_capacity(
        2 * names_size + 12 * coverage.lines.len() + 40 * coverage.branches.len(),
    );
    record.add_text("SF:").add_text(path).add_text("\n");
    for (function, _) in counted_functions.clone() {
        record
            .add_text("FN:")
            .add_number(function.range.start.line)
            .add_text(",")
            .add_text(&function.name)
            .add_text("\n");
    }
    for (function, count) in counted_functions {
        record
            .add_text("FNDA:")
            .add_number(count)
            .add_text(",")
            .add_text(&function.name)
            .add_text("\n");
    }
    add_summary(&mut record, "FN", coverage.summary.functions);
    for line in &coverage.lines {
        record
            .add_text("DA:")
            .add_number(line.number)
            .add_text(",")
            .add_number(line.count)
            .add_text("\n");
    }
    for branches in coverage.branches.chunk_by(|a, b| a.line == b.line) {
        for (branch, block) in branches.iter().zip(0..) {
            add_branch(&mut record, branch, block);
        }
    }
    add_summary(&mut record, "BR", coverage.summary.branches);
    add_summary(&mut record, "L", coverage.summary.lines);
    record.add_text("end_of_record\n");
    record.into_string()
}

fn add_summary(record: &mut TextBuffer, prefix: &str, ratio: Ratio) {
    record
        .add_text(prefix)
        .add_text("F:")
        .add_number(ratio.total)
        .add_text("\n");
    record
        .add_text(prefix)
        .add_text("H:")
        .add_number(ratio.covered)
        .add_text("\n");
}

/// `block` is the index of `branch` on its line.
fn add_branch(record: &mut TextBuffer, branch: &LlvmCovBranch, block: u64) {
    for (count, outcome) in branch.counts.into_iter().zip(0..) {
        record
            .add_text("BRDA:")
            .add_number(branch.line)
            .add_text(",")
            .add_number(block)
            .add_text(",");
        record.add_number(2 * block + outcome).add_text(",");
        // llvm-cov prints the low 32 bits. That is reproduced only for a negative count, which
        // is wrong in any case.
        match count as i64 {
            _ if branch.counts == [0; 2] => record.add_text("-"),
            ..0 => record.add_number(count as u32),
            _ => record.add_number(count),
        };
        record.add_text("\n");
    }
}
