//! Writes the lines and branches of `coverage.lcov` in Cobertura's format, `coverage-04.dtd`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use rayon::prelude::*;

use super::escape::to_single_line;
use super::text_buffer::TextBuffer;
use crate::coverage::evaluate::llvm_view::LlvmCovFile;
use crate::coverage::index::CoverageIndex;
use crate::coverage::model::Ratio;

/// One source file.
pub struct Class<'a> {
    /// Relative to the checkout.
    path: &'a str,
    counts: Counts,
    line_elements: String,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    lines: Ratio,
    branches: Ratio,
}

impl Counts {
    fn sum<'a>(classes: impl IntoIterator<Item = &'a Class<'a>>) -> Self {
        let mut sum = Self::default();
        for class in classes {
            sum.lines += class.counts.lines;
            sum.branches += class.counts.branches;
        }
        sum
    }

    /// Returns the attributes that the root, a package and a class have in common.
    fn format_rates(self) -> String {
        let [line_rate, branch_rate] =
            [self.lines, self.branches].map(|ratio| ratio.percent().unwrap_or(100.0) / 100.0);
        format!(r#"line-rate="{line_rate:.4}" branch-rate="{branch_rate:.4}" complexity="0""#)
    }
}

/// Returns a class for each of the project's files in `coverage.lcov`.
pub fn render_classes(index: &CoverageIndex) -> Result<Vec<Class<'_>>> {
    let files = index
        .files()
        .par_iter()
        .filter(|file| file.source.is_in_project);
    let classes = files.map(|file| {
        let coverage = index.read_llvm_view(file)?;
        Ok(coverage.map(|coverage| render_class(&file.source.path, &coverage)))
    });
    classes.filter_map(Result::transpose).collect()
}

/// The elements contain only numbers, and are concatenated because there can be millions.
fn render_class<'a>(path: &'a str, coverage: &LlvmCovFile) -> Class<'a> {
    // Threads, fork and longjmp can make a derived count negative.
    let clamp_count = |count: u64| count.cast_signed().max(0).cast_unsigned();
    let mut branch_groups = coverage
        .branches
        .chunk_by(|a, b| a.line == b.line)
        .peekable();
    let mut counts = Counts::default();
    let mut xml =
        TextBuffer::with_capacity(36 * coverage.lines.len() + 48 * coverage.branches.len());
    for line in &coverage.lines {
        let hit_count = clamp_count(line.count);
        counts.lines.add_item(hit_count > 0);
        xml.add_text("<line number=\"").add_number(line.number);
        xml.add_text("\" hits=\"").add_number(hit_count);
        while branch_groups
            .next_if(|group| group[0].line < line.number)
            .is_some()
        {}
        if let Some(group) = branch_groups.next_if(|group| group[0].line == line.number) {
            let outcome_counts = group.iter().flat_map(|branch| branch.counts);
            let ratio @ Ratio { covered, total } =
                outcome_counts.map(|count| clamp_count(count) > 0).collect();
            counts.branches += ratio;
            xml.add_text("\" branch=\"true\" condition-coverage=\"");
            xml.add_number(covered * 100 / total).add_text("% (");
            xml.add_number(covered)
                .add_text("/")
                .add_number(total)
                .add_text(")");
        }
        xml.add_text("\"/>\n");
    }
    Class {
        path,
        counts,
        line_elements: xml.into_string(),
    }
}

/// Writes one package for each directory. The document has no `DOCTYPE`, which would make some
/// parsers download the DTD.
pub fn write_document(
    output: &mut dyn Write,
    source_root: &str,
    classes: &[Class],
) -> io::Result<()> {
    let counts @ Counts { lines, branches } = Counts::sum(classes);
    let timestamp = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis();
    writeln!(output, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(
        output,
        r#"<coverage {} lines-covered="{}" lines-valid="{}" branches-covered="{}" branches-valid="{}" version="{}" timestamp="{timestamp}">"#,
        counts.format_rates(),
        lines.covered,
        lines.total,
        branches.covered,
        branches.total,
        env!("CARGO_PKG_VERSION"),
    )?;
    writeln!(
        output,
        "<sources><source>{}</source></sources>\n<packages>",
        escape_xml(source_root)
    )?;

    let mut packages = BTreeMap::<&str, Vec<&Class>>::new();
    for class in classes {
        let directory = class
            .path
            .rsplit_once('/')
            .map_or(".", |(directory, _)| directory);
        packages.entry(directory).or_default().push(class);
    }
    for (directory, classes) in packages {
        let rates = Counts::sum(classes.iter().copied()).format_rates();
        writeln!(
            output,
            r#"<package name="{}" {rates}><classes>"#,
            escape_xml(directory)
        )?;
        for class in classes {
            let (path, rates) = (escape_xml(class.path), class.counts.format_rates());
            writeln!(
                output,
                r#"<class name="{path}" filename="{path}" {rates}><methods/><lines>"#
            )?;
            writeln!(output, "{}</lines></class>", class.line_elements)?;
        }
        writeln!(output, "</classes></package>")?;
    }
    writeln!(output, "</packages>\n</coverage>")
}

fn escape_xml(text: &str) -> String {
    quick_xml::escape::escape(to_single_line(text)).into_owned()
}
