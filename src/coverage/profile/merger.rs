//! Writes a merged `.profdata` file: natively where possible, and otherwise with llvm-profdata.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;

use super::merge_set::{MergeSet, ToolInput};
use crate::llvm::profdata::{self, IndexedProfile, WriteOptions, WriterVersion};
use crate::llvm::proftext::{self, TextProfile};
use crate::sys::fs;
use crate::sys::process::Output;
use crate::toolchain::llvm_profdata::{
    self, LlvmProfdata, MergeCommand, ProfdataError, WeightedInput,
};

#[derive(Default)]
pub struct MergeOptions {
    pub is_sparse: bool,
    /// The major version of the compiler, whose llvm-cov must be able to read the output.
    pub compiler_major: Option<u32>,
    /// Flags that only llvm-profdata implements. Any of them makes it write the output.
    pub tool_flags: Vec<OsString>,
    /// Flags that llvm-profdata receives if it runs, and that the native writer does not need.
    pub optional_tool_flags: Vec<OsString>,
}

#[derive(Default)]
pub struct MergeReport {
    pub warnings: Vec<String>,
    /// The llvm-profdata that wrote the output, if any.
    pub tool: Option<PathBuf>,
    pub tool_stderr: Vec<u8>,
}

pub struct ProfdataMerger {
    tool: LlvmProfdata,
    temp_directory: PathBuf,
    temp_file_count: AtomicUsize,
}

impl ProfdataMerger {
    /// `temp_directory` receives the intermediate files, and must outlive the merger.
    pub fn new(tool: LlvmProfdata, temp_directory: &Path) -> Self {
        Self {
            tool,
            temp_directory: temp_directory.into(),
            temp_file_count: AtomicUsize::new(0),
        }
    }

    pub fn allocate_temp_path(&self, extension: &str) -> PathBuf {
        let number = self.temp_file_count.fetch_add(1, Ordering::Relaxed);
        self.temp_directory
            .join(format!("merge-{number}.{extension}"))
    }

    /// Merges `set` into `output`. After an error, `output` may be incomplete, and
    /// [`Self::list_unmerged_files`] can save the inputs.
    pub fn merge(
        &self,
        set: &MergeSet,
        options: &MergeOptions,
        output: &Path,
    ) -> Result<MergeReport, ProfdataError> {
        let version = self.select_writer_version(set, options.compiler_major)?;
        let warnings = set.warnings.clone();
        if let Some(version) = version
            && set.tool_inputs.is_empty()
            && set.profiles.len() <= 1
            && options.tool_flags.is_empty()
        {
            let major = version.get_llvm_major();
            log::debug!(
                "writing {} natively, in the format of LLVM {major}",
                output.display()
            );
            let empty_profile = IndexedProfile::default();
            let profile = set.profiles.values().next().unwrap_or(&empty_profile);
            let write_options = WriteOptions {
                version,
                is_sparse: options.is_sparse,
            };
            fs_err::write(
                output,
                profdata::encode_indexed_profile(profile, write_options),
            )?;
            return Ok(MergeReport {
                warnings,
                ..MergeReport::default()
            });
        }

        self.tool
            .prefer_major(version.map(WriterVersion::get_llvm_major));
        let mut inputs = self.list_unmerged_files(set)?;
        if inputs.is_empty() {
            // llvm-profdata requires an input, and treats an empty file as an empty profile.
            let path = self.allocate_temp_path("proftext");
            fs_err::write(&path, "")?;
            inputs.push(create_indexed_input(path, 0));
        }
        let mut flags = [&options.tool_flags[..], &options.optional_tool_flags].concat();
        if options.is_sparse {
            flags.push("-sparse".into());
        }
        let tool_stderr = self.run_tool(&inputs, &flags, output)?.stderr;
        Ok(MergeReport {
            warnings,
            tool: self.tool.get_last_used(),
            tool_stderr,
        })
    }

    /// Writes the in-memory profiles of `set` to temporary files, and returns all its inputs.
    pub fn list_unmerged_files(&self, set: &MergeSet) -> std::io::Result<Vec<ToolInput>> {
        let options = WriteOptions {
            version: get_oldest_version(set),
            is_sparse: false,
        };
        let mut inputs = Vec::new();
        for profile in set.profiles.values() {
            let path = self.allocate_temp_path("profdata");
            fs_err::write(&path, profdata::encode_indexed_profile(profile, options))?;
            inputs.push(create_indexed_input(path, 0));
        }
        inputs.extend_from_slice(&set.tool_inputs);
        Ok(inputs)
    }

    /// Selects the release whose output to reproduce: that of the configured llvm-profdata, of the
    /// compiler, or of the first installed tool that fits. `None` means a release that litguard
    /// does not know, whose own tool must write the output.
    fn select_writer_version(
        &self,
        set: &MergeSet,
        compiler_major: Option<u32>,
    ) -> Result<Option<WriterVersion>, ProfdataError> {
        let oldest_major = get_oldest_version(set).get_llvm_major();
        if let Some(tool) = self.tool.get_configured() {
            let major = self.tool.identify_major(tool);
            if major.is_some_and(|major| major < oldest_major) {
                let (raw_version, tried) = (set.raw_version, vec![tool.to_owned()]);
                return Err(ProfdataError::NoCompatibleTool { raw_version, tried });
            }
            return Ok(major.and_then(WriterVersion::from_llvm_major));
        }
        let newest_major = set.raw_version.and_then(llvm_profdata::get_llvm_versions);
        let newest_major = newest_major.map_or(u32::MAX, |majors| *majors.end());
        let majors = oldest_major..=newest_major.max(oldest_major);
        if let Some(major) = compiler_major.filter(|major| majors.contains(major))
            && let Some(version) = WriterVersion::from_llvm_major(major)
        {
            return Ok(Some(version));
        }
        for tool in self.tool.rank_candidates(set.raw_version) {
            if let Some(major) = self
                .tool
                .identify_major(&tool)
                .filter(|it| majors.contains(it))
            {
                log::debug!(
                    "{} is the first llvm-profdata that fits the inputs",
                    tool.display()
                );
                return Ok(WriterVersion::from_llvm_major(major));
            }
        }
        Ok(Some(get_oldest_version(set)))
    }

    /// Merges `inputs` with llvm-profdata. Each release reads one raw version, so inputs of an
    /// older version are first converted by their own release.
    fn run_tool(
        &self,
        inputs: &[ToolInput],
        flags: &[OsString],
        output: &Path,
    ) -> Result<Output, ProfdataError> {
        let mut inputs = inputs.to_vec();
        inputs.sort_by_key(|input| input.input_index);
        let newest_version = inputs.iter().filter_map(|input| input.raw_version).max();
        let mut final_inputs = Vec::new();
        let mut older_inputs = BTreeMap::<u32, Vec<WeightedInput>>::new();
        for ToolInput {
            input, raw_version, ..
        } in inputs
        {
            match raw_version {
                Some(version) if raw_version != newest_version => {
                    older_inputs.entry(version).or_default().push(input);
                }
                _ => final_inputs.push(input),
            }
        }
        let run_merge = |raw_version, flags, inputs: &[WeightedInput], output: &Path| {
            let list_path = &self.allocate_temp_path("list");
            self.tool.merge(&MergeCommand {
                raw_version,
                flags,
                inputs,
                output,
                list_path,
            })
        };
        for (version, inputs) in older_inputs {
            let path = self.allocate_temp_path("profdata");
            run_merge(Some(version), &[], &inputs, &path)?;
            final_inputs.push(WeightedInput { path, weight: 1 });
        }
        run_merge(newest_version, flags, &final_inputs, output)
    }

    /// Merges `inputs` into a temporary indexed profile with llvm-profdata. This also validates a
    /// file that litguard cannot read, in a process that may crash without harm.
    pub fn convert_to_indexed(
        &self,
        inputs: &[ToolInput],
        flags: &[OsString],
    ) -> Result<ToolInput, ProfdataError> {
        let path = self.allocate_temp_path("profdata");
        if let Err(error) = self.run_tool(inputs, flags, &path) {
            remove_partial_output(&path);
            return Err(error);
        }
        let input_index = inputs
            .iter()
            .map(|input| input.input_index)
            .min()
            .unwrap_or(0);
        Ok(create_indexed_input(path, input_index))
    }

    /// Reads the counters of `input` through llvm-profdata's text output.
    pub fn read_as_text(&self, input: &ToolInput) -> Result<Option<TextProfile>, ProfdataError> {
        let inputs = std::slice::from_ref(input);
        let output = self.run_tool(inputs, &["--text".into()], Path::new("-"))?;
        Ok(proftext::parse_text_profile(&output.stdout))
    }

    /// Like [`Self::merge`], but `output` appears only if it is complete.
    pub fn merge_atomically(
        &self,
        set: &MergeSet,
        options: &MergeOptions,
        output: &Path,
    ) -> Result<MergeReport> {
        let temp_file = fs::create_sibling_temp_file(output)?;
        let report = self.merge(set, options, temp_file.path())?;
        temp_file.persist(output)?;
        Ok(report)
    }
}

/// Merges the indexed profiles of several runs as `llvm-profdata merge -sparse` does, in the format
/// of the newest input.
pub fn combine_indexed_profiles(
    inputs: &[PathBuf],
    output: &Path,
    merger: &ProfdataMerger,
) -> Result<()> {
    let mut set = MergeSet::default();
    for (input_index, path) in inputs.iter().enumerate() {
        match profdata::read_indexed_file(&fs_err::read(path)?) {
            Some(file) => set.add_indexed_file(file, 1),
            None => set.add_tool_inputs([create_indexed_input(path.clone(), input_index)]),
        }
    }
    let compiler_major = set.indexed_version.map(WriterVersion::get_llvm_major);
    let options = MergeOptions {
        is_sparse: true,
        compiler_major,
        ..MergeOptions::default()
    };
    for warning in merger.merge_atomically(&set, &options, output)?.warnings {
        log::info!("{warning}");
    }
    Ok(())
}

/// Returns the oldest release whose format can represent the in-memory profiles of `set`.
fn get_oldest_version(set: &MergeSet) -> WriterVersion {
    let raw_major = match set.raw_version {
        None | Some(..=8) => 14,
        Some(9) => 18,
        Some(10..) => 19,
    };
    let raw_version = WriterVersion::from_llvm_major(raw_major);
    raw_version
        .max(set.indexed_version)
        .expect("the writer supports these releases")
}

fn create_indexed_input(path: PathBuf, input_index: usize) -> ToolInput {
    ToolInput {
        input: WeightedInput { path, weight: 1 },
        raw_version: None,
        input_index,
    }
}

/// A failure only costs disk space until the temporary directory is deleted.
fn remove_partial_output(path: &Path) {
    if let Err(error) = fs_err::remove_file(path) {
        log::debug!("{error}");
    }
}
