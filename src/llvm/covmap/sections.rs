//! Splits the coverage sections of a binary into file tables and function records.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexSet;
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::decoder::{FunctionDecoder, is_dummy_data};
use super::function_mapping::{FunctionMapping, PathId};
use crate::llvm::byte_reader::ByteReader;
use crate::llvm::name_table::{self, NameCache};
use crate::llvm::zlib;
use crate::source::paths::normalize_path_bytes;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum MappingError {
    #[error("its coverage mapping has version {0}; litguard reads versions 4 to 7")]
    UnsupportedVersion(u64),
    #[error("its coverage mapping is corrupt: {0}")]
    Corrupt(String),
}

fn create_corrupt_error(reason: &str, offset: usize) -> MappingError {
    MappingError::Corrupt(format!("{reason} at offset {offset}"))
}

/// The coverage sections of one binary.
pub struct Sections<'a> {
    /// `__llvm_covmap`: a file table for each translation unit.
    pub units: &'a [u8],
    /// `__llvm_covfun`.
    pub functions: &'a [u8],
    /// `__llvm_prf_names` or `__llvm_covnames`.
    pub names: &'a [u8],
    pub big_endian: bool,
}

/// The decoded functions of one binary, in its order, one for each name.
#[derive(Default)]
pub struct Mapping {
    /// The table that each [`PathId`] refers to.
    pub paths: Vec<String>,
    pub functions: Vec<FunctionMapping>,
}

/// Decodes all functions of a binary.
pub fn parse_mapping(sections: &Sections, names: &NameCache) -> Result<Mapping, MappingError> {
    let encoded = EncodedMapping::parse(sections)?;
    let records: Vec<_> = encoded.functions().iter().collect();
    let functions = encoded.decode_functions(&records, names)?;
    Ok(Mapping {
        functions: functions.into_iter().map(Arc::unwrap_or_clone).collect(),
        paths: encoded.paths.into_iter().collect(),
    })
}

/// Identifies the content of a function record across binaries.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RecordDigest {
    name_ref: u64,
    hash: u64,
    file_table_hash: u64,
    data_hash: u64,
}

/// A function record whose regions are still encoded.
pub struct EncodedFunction<'a> {
    offset: usize,
    name_ref: u64,
    hash: u64,
    file_table_hash: u64,
    data: &'a [u8],
}

impl EncodedFunction<'_> {
    pub fn compute_digest(&self) -> RecordDigest {
        RecordDigest {
            name_ref: self.name_ref,
            hash: self.hash,
            file_table_hash: self.file_table_hash,
            data_hash: FxBuildHasher.hash_one(self.data),
        }
    }

    fn is_dummy(&self) -> bool {
        self.hash == 0 && is_dummy_data(self.data)
    }
}

/// The mapping of one binary, whose functions are decoded on request.
pub struct EncodedMapping<'a> {
    paths: IndexSet<String, FxBuildHasher>,
    /// By the hash with which function records refer to them.
    file_tables: FxHashMap<u64, Vec<PathId>>,
    functions: Vec<EncodedFunction<'a>>,
    names: &'a [u8],
}

impl<'a> EncodedMapping<'a> {
    pub fn parse(sections: &Sections<'a>) -> Result<Self, MappingError> {
        let mut mapping = Self {
            paths: IndexSet::default(),
            file_tables: FxHashMap::default(),
            functions: Vec::new(),
            names: sections.names,
        };
        mapping.read_file_tables(sections)?;
        mapping.read_function_records(sections)?;
        Ok(mapping)
    }

    /// Returns the table that each [`PathId`] of a decoded function refers to.
    pub fn list_paths(&self) -> Vec<&str> {
        self.paths.iter().map(String::as_str).collect()
    }

    /// Returns for each name the first record that is not a dummy, or else the first.
    pub fn functions(&self) -> &[EncodedFunction<'a>] {
        &self.functions
    }

    /// Decodes `records` in parallel.
    pub fn decode_functions(
        &self,
        records: &[&EncodedFunction],
        names: &NameCache,
    ) -> Result<Vec<Arc<FunctionMapping>>, MappingError> {
        /// Fewer records are decoded on the calling thread.
        const MIN_RECORDS_PER_TASK: usize = 2048;
        let name_refs: Vec<u64> = records.iter().map(|record| record.name_ref).collect();
        let function_names = names
            .find_names(self.names, &name_refs)
            .map_err(|error| MappingError::Corrupt(error.to_string()))?;
        let decode = |decoder: &mut FunctionDecoder,
                      (record, name): (&&EncodedFunction, Option<_>)| {
            let create_error = |reason| create_corrupt_error(reason, record.offset);
            let file_table = self
                .file_tables
                .get(&record.file_table_hash)
                .ok_or_else(|| create_error("function without a file table"))?;
            let function = decoder
                .decode(record.data, file_table)
                .ok_or_else(|| create_error("function with malformed regions"))?;
            Ok(Arc::new(FunctionMapping {
                name: name.ok_or_else(|| create_error("function without a name"))?,
                name_ref: record.name_ref,
                hash: record.hash,
                ..function
            }))
        };
        records
            .par_iter()
            .zip(function_names)
            .with_min_len(MIN_RECORDS_PER_TASK)
            .map_init(FunctionDecoder::default, decode)
            .collect()
    }

    fn read_file_tables(&mut self, sections: &Sections) -> Result<(), MappingError> {
        let mut reader = ByteReader::new(sections.units);
        while !reader.is_at_end() {
            let offset = reader.get_offset();
            let create_error = || create_corrupt_error("malformed file table", offset);
            let header = [4; 4].map(|size| reader.read_uint(size, sections.big_endian));
            let [_, Some(size), _, Some(stored_version)] = header else {
                return Err(create_error());
            };
            let version = stored_version + 1;
            if !(4..=7).contains(&version) {
                return Err(MappingError::UnsupportedVersion(version));
            }
            let table = reader.read_bytes(size).ok_or_else(create_error)?;
            reader.align_to_8();
            let paths = parse_file_table(table, version >= 6).ok_or_else(create_error)?;
            let path_ids = paths
                .into_iter()
                .map(|path| PathId(self.paths.insert_full(path).0 as u32))
                .collect();
            self.file_tables
                .insert(name_table::compute_name_ref(table), path_ids);
        }
        Ok(())
    }

    fn read_function_records(&mut self, sections: &Sections<'a>) -> Result<(), MappingError> {
        let mut indexes_by_name = FxHashMap::<u64, usize>::default();
        let mut reader = ByteReader::new(sections.functions);
        while !reader.is_at_end() {
            let offset = reader.get_offset();
            let create_error = || create_corrupt_error("truncated function record", offset);
            let header = [8, 4, 8, 8].map(|size| reader.read_uint(size, sections.big_endian));
            let [
                Some(name_ref),
                Some(size),
                Some(hash),
                Some(file_table_hash),
            ] = header
            else {
                return Err(create_error());
            };
            let record = EncodedFunction {
                offset,
                name_ref,
                hash,
                file_table_hash,
                data: reader.read_bytes(size).ok_or_else(create_error)?,
            };
            reader.align_to_8();
            match indexes_by_name.entry(name_ref) {
                Entry::Occupied(entry) => {
                    let earlier = &mut self.functions[*entry.get()];
                    if earlier.is_dummy() && !record.is_dummy() {
                        *earlier = record;
                    }
                }
                Entry::Vacant(entry) => {
                    entry.insert(self.functions.len());
                    self.functions.push(record);
                }
            }
        }
        Ok(())
    }
}

fn parse_file_table(table: &[u8], has_compilation_directory: bool) -> Option<Vec<String>> {
    let mut reader = ByteReader::new(table);
    let (path_count, size, compressed_size) = (
        reader.read_uleb()?,
        reader.read_uleb()?,
        reader.read_uleb()?,
    );
    let inflated;
    if compressed_size > 0 {
        inflated = zlib::inflate(reader.read_bytes(compressed_size)?, size)?;
        reader = ByteReader::new(&inflated);
    }
    let mut paths: Vec<String> = Vec::new();
    for _ in 0..path_count {
        let length = reader.read_uleb()?;
        let path = String::from_utf8_lossy(reader.read_bytes(length)?);
        let is_absolute = path.starts_with(['/', '\\']) || path.get(1..2) == Some(":");
        paths.push(match paths.first() {
            Some(directory) if has_compilation_directory && !is_absolute => {
                let joined = Path::new(directory).join(&*path);
                String::from_utf8_lossy_owned(normalize_path_bytes(
                    joined.as_os_str().as_encoded_bytes(),
                ))
            }
            _ => path.into_owned(),
        });
    }
    Some(paths)
}
