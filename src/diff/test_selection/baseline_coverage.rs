//! Queries of the baseline's coverage index in terms of test units.

use std::path::{Path, PathBuf};

use anyhow::Result;
use roaring::RoaringBitmap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::selection::Selection;
use crate::coverage::index::CoverageIndex;
use crate::coverage::model::{TestSetId, TestUnit};
use crate::dependencies::resolve_links;
use crate::store::manifest::RunManifest;

pub struct BaselineCoverage<'a> {
    index: Option<&'a CoverageIndex>,
    units: Vec<TestUnit>,
    /// The tests of each measured binary, by its real path in the current checkout.
    binary_tests: FxHashMap<PathBuf, TestSetId>,
    /// The names of the units that executed code for which the index has no counters.
    pub units_with_losses: FxHashSet<&'a str>,
}

impl<'a> BaselineCoverage<'a> {
    pub fn new(
        manifest: &'a RunManifest,
        index: Option<&'a CoverageIndex>,
        source_root: &Path,
    ) -> Result<Self> {
        let mut coverage = Self {
            index,
            units: Vec::new(),
            binary_tests: FxHashMap::default(),
            units_with_losses: (manifest.profile_losses.iter())
                .map(|loss| loss.test.as_str())
                .collect(),
        };
        if let Some(index) = index {
            coverage.units = index.read_test_units()?;
            for binary in index.read_binaries()? {
                let path = Path::new(&binary.path);
                let path = path.strip_prefix(&manifest.source.root).unwrap_or(path);
                let path = resolve_links(&source_root.join(path));
                coverage.binary_tests.insert(path, binary.tests);
            }
        }
        Ok(coverage)
    }

    pub fn list_binaries(&self) -> impl Iterator<Item = &Path> {
        self.binary_tests.keys().map(PathBuf::as_path)
    }

    pub fn contains_binary(&self, path: &Path) -> bool {
        self.binary_tests.contains_key(path)
    }

    /// Returns the units that wrote a profile of the binary at `path`.
    pub fn read_binary_units(&self, path: &Path) -> Result<RoaringBitmap> {
        self.read_units(self.binary_tests.get(path).copied())
    }

    /// Returns the union of `sets`.
    pub fn read_units(&self, sets: impl IntoIterator<Item = TestSetId>) -> Result<RoaringBitmap> {
        self.index
            .map_or_else(|| Ok(RoaringBitmap::new()), |index| index.read_union(sets))
    }

    pub fn list_names(&self, units: &RoaringBitmap) -> impl Iterator<Item = &str> {
        let units = units.iter().filter_map(|id| self.units.get(id as usize));
        units.map(|unit| unit.name.as_str())
    }

    /// Adds the tests in `sets` to `selection`.
    pub fn select_sets(
        &self,
        selection: &mut Selection,
        sets: &[TestSetId],
        reason: &str,
    ) -> Result<()> {
        let units = selection.filter_new_unit_ids(self.read_units(sets.iter().copied())?);
        selection.add_units(self.list_names(&units), reason);
        Ok(())
    }
}
