//! Accumulates the measurements of a run while its tests end.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexSet;
use itertools::Itertools;
use parking_lot::Mutex;
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::counter_layout::{CounterLayout, RegisteredBinary, RegisteredFunction};
use super::measurements::{
    CounterEvidence, FunctionId, MeasuredBinary, MeasuredFunction, Measurements, ProfileKey,
};
use super::test_hits::{TestCounters, list_hits};
use super::test_sets::{CounterId, TestPartition, renumber_tests};
use crate::coverage::model::{TestSetId, TestUnitId};
use crate::llvm::concurrency::Concurrency;
use crate::llvm::covmap::{
    EncodedMapping, FunctionMapping, Mapping, MappingError, PathId, RecordDigest, Sections,
};
use crate::llvm::name_table::NameCache;
use crate::source::macro_summary::MacroSummary;
use crate::source::paths::get_file_name;
use crate::source::position::Position;

#[derive(Default)]
pub struct BinaryMetadata {
    pub path: String,
    pub clang_major: Option<u32>,
    pub concurrency: Concurrency,
}

/// A source file that has regions.
pub struct MappedFile {
    /// Its path in the binaries.
    pub path: String,
    /// The end of its last function, which is a lower bound of its length.
    pub last_position: Position,
    /// The binaries that contain it.
    pub binaries: Vec<Arc<str>>,
}

/// Contains each function and path once, however many binaries or shards have it. Threads can
/// share it: decoding and evaluation happen outside of its lock.
#[derive(Default)]
pub struct IndexBuilder {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    paths: IndexSet<String, FxBuildHasher>,
    functions: Vec<FunctionState>,
    /// The last function of each name. The others are reached through `previous_of_name`.
    functions_by_name: FxHashMap<u64, FunctionId>,
    functions_by_record: FxHashMap<RecordDigest, FunctionId>,
    binaries: BTreeMap<Arc<str>, Vec<BinaryState>>,
    merged_counters: FxHashMap<ProfileKey, Vec<u64>>,
    macro_summaries: BTreeMap<PathId, MacroSummary>,
    partition: TestPartition,
    /// Indexed by [`CounterId`].
    is_proven: Vec<bool>,
}

struct FunctionState {
    registered: RegisteredFunction,
    previous_of_name: Option<FunctionId>,
    counters: Vec<u64>,
    bitmap: Vec<u8>,
}

/// One build of a binary.
struct BinaryState {
    clang_major: Option<u32>,
    functions: Vec<FunctionId>,
    counter: CounterId,
}

impl IndexBuilder {
    pub fn is_empty(&self) -> bool {
        self.state.lock().binaries.is_empty()
    }

    /// Returns the paths of the binaries, in the order in which their functions take precedence.
    pub fn list_binaries(&self) -> Vec<String> {
        let state = self.state.lock();
        state.binaries.keys().map(|path| path.to_string()).collect()
    }

    pub fn list_files(&self) -> Vec<MappedFile> {
        let state = self.state.lock();
        let create_file = |path: &String| MappedFile {
            path: path.clone(),
            last_position: Position::default(),
            binaries: Vec::new(),
        };
        let mut files: Vec<MappedFile> = state.paths.iter().map(create_file).collect();
        for (binary_path, builds) in &state.binaries {
            for id in builds.iter().flat_map(|build| &build.functions) {
                let function = &state.functions[id.to_index()].registered.mapping;
                for path in &function.paths {
                    let binaries = &mut files[path.to_index()].binaries;
                    if binaries
                        .last()
                        .is_none_or(|last| !Arc::ptr_eq(last, binary_path))
                    {
                        binaries.push(binary_path.clone());
                    }
                }
                if let Some(entry) = function.find_entry_region() {
                    let file = &mut files[function.get_path(entry.file_id).to_index()];
                    file.last_position = file.last_position.max(entry.range.end);
                }
            }
        }
        files.retain(|file| !file.binaries.is_empty());
        files
    }

    /// Adds a binary, and decodes the function records that no earlier binary had. Returns `None`
    /// if it has no mapping.
    pub fn register_binary(
        &self,
        metadata: BinaryMetadata,
        sections: &Sections,
        names: &NameCache,
    ) -> Result<Option<RegisteredBinary>, MappingError> {
        let encoded = EncodedMapping::parse(sections)?;
        let records = encoded.functions();
        if records.is_empty() {
            return Ok(None);
        }
        let digests: Vec<RecordDigest> = records
            .iter()
            .map(|record| record.compute_digest())
            .collect();
        let new_indexes: Vec<usize> = {
            let known_records = &self.state.lock().functions_by_record;
            let is_new = |digest| !known_records.contains_key(digest);
            digests.iter().positions(is_new).collect()
        };
        let new_records: Vec<_> = new_indexes.iter().map(|&index| &records[index]).collect();
        let new_functions = encoded.decode_functions(&new_records, names)?;

        let mut state = self.state.lock();
        let paths = state.intern_paths(encoded.list_paths());
        state.reserve_functions(new_functions.len());
        state.functions_by_record.reserve(new_functions.len());
        for (index, function) in new_indexes.into_iter().zip(new_functions) {
            let id = state.intern_function(function, &paths);
            state.functions_by_record.insert(digests[index], id);
        }
        let functions = digests
            .iter()
            .map(|digest| state.functions_by_record[digest])
            .collect();
        Ok(Some(state.register(metadata, functions, &paths)))
    }

    /// Adds a binary whose mapping is already decoded.
    pub fn register_mapping(&self, metadata: BinaryMetadata, mapping: Mapping) -> RegisteredBinary {
        let mut state = self.state.lock();
        let paths = state.intern_paths(mapping.paths.iter().map(String::as_str));
        let functions = mapping
            .functions
            .into_iter()
            .map(|function| state.intern_function(Arc::new(function), &paths))
            .collect();
        state.register(metadata, functions, &paths)
    }

    /// Records which regions `test` executed, in every binary that it ran.
    pub fn record_test(&self, test: TestUnitId, binaries: &[TestCounters]) {
        let hits = list_hits(binaries);
        let mut state = self.state.lock();
        for hit in &hits {
            state.is_proven[hit.counter.to_index()] |= hit.is_proven;
        }
        state
            .partition
            .record_test(test, hits.iter().map(|hit| hit.counter));
    }

    /// Adds the sections of a merged profile.
    pub fn add_totals(&self, layout: &CounterLayout, counters: &[u64], bitmap: &[u8]) {
        let mut state = self.state.lock();
        let expected_count = layout
            .records
            .len()
            .saturating_sub(state.merged_counters.len());
        state.merged_counters.reserve(expected_count);
        for record in &layout.records {
            let values = counters.get(record.counters.clone()).unwrap_or_default();
            state.add_merged_counters(ProfileKey::from_record(record), values);
        }
        for record in &layout.function_records {
            let values = counters.get(record.counters.clone()).unwrap_or_default();
            let bits = bitmap.get(record.bitmap.clone()).unwrap_or_default();
            state.functions[record.function.id.to_index()].add_counters(values, bits);
        }
    }

    /// Adds what another run measured. `test_ids` has the new ID of each of its tests, and
    /// `renamed_paths` the new path of a file.
    pub fn merge_from(
        &mut self,
        other: Measurements,
        test_ids: &[TestUnitId],
        renamed_paths: &BTreeMap<String, String>,
    ) {
        let state = self.state.get_mut();
        let get_new_path = |path| renamed_paths.get(path).unwrap_or(path).as_str();
        let paths = state.intern_paths(other.paths.iter().map(get_new_path));
        let mut hits = Vec::new();
        let mut function_ids = Vec::with_capacity(other.functions.len());
        for function in other.functions {
            let id = state.intern_function(function.mapping, &paths);
            let known = &mut state.functions[id.to_index()];
            known.add_counters(&function.counters, &function.bitmap);
            for (index, evidence) in function.evidence.iter().enumerate() {
                let counter = known.registered.first_counter.add_offset(index);
                state.is_proven[counter.to_index()] |= evidence.is_proven;
                hits.push((counter, u64::from(evidence.tests.0)));
            }
            function_ids.push(id);
        }
        for binary in other.binaries {
            let functions = binary
                .functions
                .iter()
                .map(|id| function_ids[id.to_index()]);
            let counter =
                state.intern_binary(&binary.path, binary.clang_major, functions.collect());
            hits.push((counter, u64::from(binary.tests.0)));
        }
        for (key, values) in &other.merged_counters {
            state.add_merged_counters(*key, values);
        }
        for (path, summary) in other.macro_summaries {
            state
                .macro_summaries
                .insert(paths[path.to_index()], summary);
        }

        let sets: Vec<_> = other
            .test_sets
            .par_iter()
            .map(|set| renumber_tests(set, test_ids))
            .collect();
        hits.retain(|&(_, set)| set != u64::from(TestSetId::EMPTY.0));
        hits.sort_unstable();
        // Renaming can merge two functions, and each round takes a counter only once.
        while !hits.is_empty() {
            let mut previous = None;
            let is_repeated = |hit: &mut (CounterId, u64)| previous.replace(hit.0) == Some(hit.0);
            let repeated = hits.extract_if(.., is_repeated).collect();
            state
                .partition
                .refine(&hits, |tests, set| *tests |= &sets[set as usize]);
            hits = repeated;
        }
    }

    /// The binaries of the result are sorted by path.
    pub(super) fn finish(self) -> Measurements {
        let state = self.state.into_inner();
        let (set_ids, test_sets) = state.partition.finish();
        let finish_function = |function: FunctionState| {
            let RegisteredFunction {
                mapping,
                first_counter,
                ..
            } = function.registered;
            let counters =
                first_counter.to_index()..first_counter.to_index() + mapping.region_counters.len();
            let mut evidence = Vec::new();
            if set_ids[counters.clone()]
                .iter()
                .any(|&set| set != TestSetId::EMPTY)
            {
                evidence.extend(counters.map(|index| CounterEvidence {
                    tests: set_ids[index],
                    is_proven: state.is_proven[index],
                }));
            }
            MeasuredFunction {
                mapping,
                counters: function.counters,
                bitmap: function.bitmap,
                evidence,
            }
        };
        let mut binaries = Vec::new();
        for (path, builds) in state.binaries {
            binaries.extend(builds.into_iter().map(|build| MeasuredBinary {
                path: path.to_string(),
                clang_major: build.clang_major,
                functions: build.functions,
                tests: set_ids[build.counter.to_index()],
            }));
        }
        let mut merged_counters: Vec<_> = state.merged_counters.into_iter().collect();
        merged_counters.sort_unstable_by_key(|(key, _)| *key);
        Measurements {
            paths: state.paths.into_iter().collect(),
            binaries,
            merged_counters,
            macro_summaries: state.macro_summaries.into_iter().collect(),
            functions: state.functions.into_iter().map(finish_function).collect(),
            test_sets,
        }
    }
}

impl State {
    fn intern_paths<'a>(&mut self, paths: impl IntoIterator<Item = &'a str>) -> Vec<PathId> {
        let intern = |path: &str| match self.paths.get_index_of(path) {
            Some(index) => PathId(index as u32),
            None => PathId(self.paths.insert_full(path.to_owned()).0 as u32),
        };
        paths.into_iter().map(intern).collect()
    }

    fn reserve_functions(&mut self, count: usize) {
        self.functions.reserve(count);
        self.functions_by_name.reserve(count);
    }

    fn add_counter_ids(&mut self, count: usize) -> CounterId {
        self.is_proven.resize(self.is_proven.len() + count, false);
        self.partition.add_counters(count)
    }

    /// `paths` has the new ID of each path ID in `mapping`.
    fn intern_function(
        &mut self,
        mut mapping: Arc<FunctionMapping>,
        paths: &[PathId],
    ) -> FunctionId {
        for path in &mut Arc::make_mut(&mut mapping).paths {
            *path = paths[path.to_index()];
        }
        let last_of_name = self.functions_by_name.get(&mapping.name_ref).copied();
        let mut candidates = std::iter::successors(last_of_name, |id| {
            self.functions[id.to_index()].previous_of_name
        });
        if let Some(id) =
            candidates.find(|id| self.functions[id.to_index()].registered.mapping == mapping)
        {
            return id;
        }
        let id = FunctionId(self.functions.len() as u32);
        self.functions_by_name.insert(mapping.name_ref, id);
        let first_counter = self.add_counter_ids(mapping.region_counters.len());
        let registered = RegisteredFunction::new(id, mapping, first_counter);
        self.functions.push(FunctionState {
            registered,
            previous_of_name: last_of_name,
            counters: Vec::new(),
            bitmap: Vec::new(),
        });
        id
    }

    /// Returns the counter that each test of the binary hits.
    fn intern_binary(
        &mut self,
        path: &str,
        clang_major: Option<u32>,
        functions: Vec<FunctionId>,
    ) -> CounterId {
        let mut builds = self.binaries.get(path).into_iter().flatten();
        if let Some(known) = builds.find(|build| build.functions == functions) {
            return known.counter;
        }
        let counter = self.add_counter_ids(1);
        self.binaries
            .entry(path.into())
            .or_default()
            .push(BinaryState {
                clang_major,
                functions,
                counter,
            });
        counter
    }

    fn register(
        &mut self,
        metadata: BinaryMetadata,
        functions: Vec<FunctionId>,
        paths: &[PathId],
    ) -> RegisteredBinary {
        let paths_by_name = paths
            .iter()
            .copied()
            .into_group_map_by(|path| get_file_name(&self.paths[path.to_index()]));
        RegisteredBinary {
            concurrency: metadata.concurrency,
            ambiguous_paths: paths_by_name
                .into_values()
                .filter(|paths| paths.len() > 1)
                .flatten()
                .collect(),
            functions: functions
                .iter()
                .map(|id| self.functions[id.to_index()].registered.clone())
                .collect(),
            counter: self.intern_binary(&metadata.path, metadata.clang_major, functions),
        }
    }

    fn add_merged_counters(&mut self, key: ProfileKey, values: &[u64]) {
        if values.iter().any(|&value| value != 0) {
            add_counter_values(self.merged_counters.entry(key).or_default(), values);
        }
    }
}

impl FunctionState {
    fn add_counters(&mut self, values: &[u64], bitmap: &[u8]) {
        if values.iter().all(|&value| value == 0) {
            return;
        }
        add_counter_values(&mut self.counters, values);
        self.bitmap.resize(self.bitmap.len().max(bitmap.len()), 0);
        for (byte, bits) in self.bitmap.iter_mut().zip(bitmap) {
            *byte |= bits;
        }
    }
}

/// As in llvm-profdata, `values` are ignored if their number differs from that of earlier ones.
fn add_counter_values(sums: &mut Vec<u64>, values: &[u64]) {
    if sums.is_empty() {
        *sums = values.to_vec();
    } else if sums.len() == values.len() {
        for (sum, value) in sums.iter_mut().zip(values) {
            *sum = sum.saturating_add(*value);
        }
    }
}
