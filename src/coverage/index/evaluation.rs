//! Evaluates the measurements of a run to the coverage of each file.

use std::collections::BTreeMap;

use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::container::Block;
use super::measurements::{MeasuredFunction, Measurements, ProfileKey};
use super::source_file::SourceContent;
use crate::coverage::evaluate::function::{CounterValue, EvaluatedFunction, LlvmCovVersion};
use crate::coverage::evaluate::llvm_view::evaluate_llvm_view;
use crate::coverage::evaluate::set_unions::SetUnions;
use crate::coverage::line_rules::{
    ClassifiedFile, FileInput, MacroCatalog, classify_file, exclude_compile_time_functions,
};
use crate::coverage::model::TestSetId;
use crate::llvm::covmap::{PathId, RegionKind};
use crate::llvm::demangle::{demangle, strip_file_prefix};
use crate::source::macro_summary::MacroSummary;
use crate::source::paths::get_file_name;

pub struct EvaluatedFile<'a> {
    /// Its path in the binaries.
    pub path: String,
    pub source: &'a SourceContent,
    /// Its test sets are IDs of `unions`.
    pub classified: ClassifiedFile,
    pub unions: SetUnions,
    /// An `LlvmCovFile`. It is encoded at once, which takes a tenth of the memory.
    pub llvm_view: Option<Block>,
}

pub struct Evaluation<'a> {
    /// Sorted by path.
    pub files: Vec<EvaluatedFile<'a>>,
    /// The functions that llvm-cov omits for a hash mismatch, demangled and sorted.
    pub mismatched_functions: Vec<String>,
    /// For the files whose text the index does not store.
    pub macro_summaries: Vec<(PathId, MacroSummary)>,
}

/// `sources` is keyed by the paths in the binaries. A file without an entry is omitted.
pub fn evaluate_measurements<'a>(
    measurements: &Measurements,
    sources: &'a BTreeMap<String, SourceContent>,
) -> Evaluation<'a> {
    let selection = FunctionSelection::new(measurements);
    let functions: Vec<EvaluatedFunction> = selection
        .functions
        .par_iter()
        .map(evaluate_function)
        .collect();
    let mut functions_by_path = vec![Vec::<&EvaluatedFunction>::new(); measurements.paths.len()];
    for function in &functions {
        for path in &function.mapping.paths {
            let listed = &mut functions_by_path[path.to_index()];
            if listed
                .last()
                .is_none_or(|&last| !std::ptr::eq(last, function))
            {
                listed.push(function);
            }
        }
    }
    let binaries_by_path = list_binaries_by_path(measurements);
    let catalog = create_macro_catalog(measurements, sources);
    let clang_versions = measurements
        .binaries
        .iter()
        .filter_map(|binary| binary.clang_major);
    let version = clang_versions
        .max()
        .map_or(LlvmCovVersion::LATEST, LlvmCovVersion);
    let paths_by_name = (0..measurements.paths.len())
        .into_group_map_by(|&index| get_file_name(&measurements.paths[index]));

    let evaluate_file = |(index, path): (usize, &String)| {
        let functions = &functions_by_path[index];
        let source = sources.get(path).filter(|_| !functions.is_empty())?;
        let path_id = PathId(index as u32);
        let has_usable_text = source.metadata.is_in_project && !source.metadata.is_stale;
        let mut duplicate_symbols = Vec::new();
        for &other in paths_by_name[get_file_name(path)]
            .iter()
            .filter(|&&other| other != index)
        {
            // Only the linker of one binary drops a mapping.
            if binaries_by_path[other]
                .iter()
                .any(|binary| binaries_by_path[index].contains(binary))
            {
                duplicate_symbols.extend(list_local_symbols(&functions_by_path[other]));
            }
        }
        let input = FileInput {
            path_id,
            path,
            text: source.text.as_deref().filter(|_| has_usable_text),
            functions,
            duplicate_symbols: &duplicate_symbols,
        };
        let mut unions = SetUnions::new(measurements.test_sets.len());
        let mut classified = classify_file(&input, &catalog, &mut unions);
        let binaries = binaries_by_path[index].iter();
        classified.coverage.binary_tests =
            unions.intern_union(binaries.map(|&binary| measurements.binaries[binary].tests));
        classified.coverage.has_variants = selection.paths_with_variants.contains(&path_id);
        Some(EvaluatedFile {
            path: path.clone(),
            source,
            classified,
            unions,
            llvm_view: evaluate_llvm_view(path_id, functions, version)
                .as_ref()
                .map(Block::encode),
        })
    };
    let mut files: Vec<EvaluatedFile> = measurements
        .paths
        .par_iter()
        .enumerate()
        .filter_map(evaluate_file)
        .collect();
    files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    exclude_compile_time_functions(files.iter_mut().map(|file| {
        (
            &mut file.classified.coverage,
            &file.classified.constant_evaluation,
        )
    }));

    let mut macro_summaries = Vec::new();
    for (path, id) in measurements.paths.iter().zip((0..).map(PathId)) {
        if sources
            .get(path)
            .is_some_and(|source| !source.metadata.is_in_project)
        {
            macro_summaries.extend(catalog.get_summary(id).map(|summary| (id, summary.clone())));
        }
    }
    let mismatched = selection
        .mismatched_names
        .iter()
        .map(|name| demangle(name, true));
    Evaluation {
        files,
        mismatched_functions: mismatched.sorted().dedup().collect(),
        macro_summaries,
    }
}

fn list_local_symbols<'a>(functions: &[&EvaluatedFunction<'a>]) -> impl Iterator<Item = &'a str> {
    functions.iter().filter_map(|function| {
        let symbol = strip_file_prefix(&function.mapping.name);
        (symbol.len() < function.mapping.name.len()).then_some(symbol)
    })
}

/// Returns for each path the indexes of the binaries that contain it.
fn list_binaries_by_path(measurements: &Measurements) -> Vec<Vec<usize>> {
    let mut binaries_by_path = vec![Vec::new(); measurements.paths.len()];
    for (index, binary) in measurements.binaries.iter().enumerate() {
        for id in &binary.functions {
            for path in &measurements.functions[id.to_index()].mapping.paths {
                let binaries = &mut binaries_by_path[path.to_index()];
                if binaries.last() != Some(&index) {
                    binaries.push(index);
                }
            }
        }
    }
    binaries_by_path
}

/// Summarizes the files in which an expanded macro is defined.
fn create_macro_catalog(
    measurements: &Measurements,
    sources: &BTreeMap<String, SourceContent>,
) -> MacroCatalog {
    let mut is_expanded = vec![false; measurements.paths.len()];
    for function in &measurements.functions {
        for path in function.mapping.paths.iter().skip(1) {
            is_expanded[path.to_index()] = true;
        }
    }
    let summarize = |(path, is_expanded): (&String, bool)| {
        let text = sources.get(path)?.text.as_ref()?;
        is_expanded.then(|| MacroSummary::new(text, path))
    };
    let mut summaries: Vec<_> = measurements
        .paths
        .par_iter()
        .zip(is_expanded)
        .map(summarize)
        .collect();
    for (path, summary) in &measurements.macro_summaries {
        summaries[path.to_index()].get_or_insert_with(|| summary.clone());
    }
    MacroCatalog::new(summaries)
}

struct SelectedFunction<'a> {
    function: &'a MeasuredFunction,
    /// The counters that llvm-cov uses, or `None` if it omits the function.
    merged_counters: Option<&'a [u64]>,
}

/// The functions in the order in which llvm-cov loads them.
#[derive(Default)]
struct FunctionSelection<'a> {
    functions: Vec<SelectedFunction<'a>>,
    mismatched_names: Vec<&'a str>,
    paths_with_variants: FxHashSet<PathId>,
}

impl<'a> FunctionSelection<'a> {
    fn new(measurements: &'a Measurements) -> Self {
        let mut counters_by_name = FxHashMap::with_capacity_and_hasher(
            measurements.merged_counters.len(),
            Default::default(),
        );
        for records in measurements
            .merged_counters
            .chunk_by(|a, b| a.0.name_ref == b.0.name_ref)
        {
            counters_by_name.insert(records[0].0.name_ref, records);
        }
        let mappings = measurements
            .functions
            .iter()
            .map(|function| &function.mapping);
        let dummy_names: FxHashSet<u64> = mappings
            .clone()
            .filter(|mapping| mapping.has_no_counters())
            .map(|mapping| mapping.name_ref)
            .collect();
        let emitted: FxHashSet<_> = mappings
            .filter(|mapping| !mapping.has_no_counters() && dummy_names.contains(&mapping.name_ref))
            .map(|mapping| (mapping.name_ref, mapping.paths.first()))
            .collect();

        let mut selection = Self::default();
        let mut is_visited = vec![false; measurements.functions.len()];
        let mut loaded = FxHashSet::with_capacity_and_hasher(is_visited.len(), Default::default());
        for id in measurements
            .binaries
            .iter()
            .flat_map(|binary| &binary.functions)
        {
            if std::mem::replace(&mut is_visited[id.to_index()], true) {
                continue;
            }
            let function = &measurements.functions[id.to_index()];
            let mapping = &*function.mapping;
            // A name that is absent from the profile has the count 0. One that is present only with
            // other hashes, or with too few counters, is a mismatch.
            let mut merged_counters = match counters_by_name.get(&mapping.name_ref) {
                None => Some(&[][..]),
                Some(records) => records
                    .iter()
                    .find(|(key, _)| *key == ProfileKey::from_mapping(mapping))
                    .map(|(_, counters)| counters.as_slice())
                    .filter(|counters| counters.len() >= mapping.counter_count as usize),
            };
            let is_unused_copy = mapping.has_no_counters() && mapping.regions.len() == 1;
            if is_unused_copy && merged_counters.is_none_or(|counters| counters.first() > Some(&0))
            {
                merged_counters = None;
            } else if merged_counters.is_none() {
                selection.mismatched_names.push(&mapping.name);
            } else if !loaded.insert((&mapping.paths, mapping.name_ref)) {
                merged_counters = None;
                if !mapping.is_dummy() {
                    selection.paths_with_variants.extend(&mapping.paths);
                }
            }
            let is_replaced =
                is_unused_copy && emitted.contains(&(mapping.name_ref, mapping.paths.first()));
            if merged_counters.is_some() || !is_replaced {
                selection.functions.push(SelectedFunction {
                    function,
                    merged_counters,
                });
            }
        }
        selection
    }
}

fn evaluate_function<'a>(selected: &SelectedFunction<'a>) -> EvaluatedFunction<'a> {
    let function = selected.function;
    let mapping = &*function.mapping;
    let mut counters = vec![CounterValue::default(); mapping.region_counters.len()];
    let merged_counters = selected.merged_counters.unwrap_or_default();
    if !merged_counters.is_empty() || !function.evidence.is_empty() {
        let mut counts = mapping.evaluate_region_counters(merged_counters);
        for (value, count) in counters.iter_mut().zip(&counts) {
            value.llvm_count = *count;
        }
        if function.counters != merged_counters {
            counts = mapping.evaluate_region_counters(&function.counters);
        }
        for ((value, evidence), count) in counters.iter_mut().zip(&function.evidence).zip(&counts) {
            value.tests = evidence.tests;
            if evidence.is_proven && !function.counters.is_empty() {
                // Another test's negative difference can cancel a proven execution.
                value.count = (*count as i64).max(1) as u64;
            } else {
                value.is_raced = *count as i64 > 0 && evidence.tests != TestSetId::EMPTY;
            }
        }
        confirm_enclosing_regions(function, &counts, &mut counters);
    }
    EvaluatedFunction {
        mapping,
        counters,
        bitmap: &function.bitmap,
        main_file_id: mapping.find_main_file_id(),
        is_in_llvm_view: selected.merged_counters.is_some(),
    }
}

/// Credits a count that may have raced if a region inside its own has a proven execution.
fn confirm_enclosing_regions(
    function: &MeasuredFunction,
    counts: &[u64],
    counters: &mut [CounterValue],
) {
    let regions = &function.mapping.regions;
    // Regions are sorted by their start, so an inner one is confirmed before the one around it.
    for (index, outer) in regions.iter().enumerate().rev() {
        let counter_index = outer.counter_index as usize;
        if outer.kind != RegionKind::Code || !counters[counter_index].is_raced {
            continue;
        }
        let is_confirmed = regions[index + 1..]
            .iter()
            .take_while(|inner| {
                inner.file_id == outer.file_id && inner.range.start < outer.range.end
            })
            .any(|inner| {
                outer.range.encloses(inner.range)
                    && counters[inner.counter_index as usize].count > 0
            });
        if is_confirmed {
            counters[counter_index].count = counts[counter_index];
            counters[counter_index].is_raced = false;
        }
    }
}
