//! Decides where a starting program writes its profile, and rewrites its environment accordingly.

use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::context::WorkerSettings;
use super::process_image::{ProcessImage, Variable};
use super::process_memory::make_absolute;
use super::process_table::Destination;
use super::profile_pattern::{PROFILE_VARIABLES, ProfilePattern, TestSequence};
use super::program::{Program, ProgramCache};
use super::seccomp;
use super::worker_state::WorkerState;
use crate::lit::observation::{MissingReason, ProgramInspector};

pub struct ProgramStartHandler<'a> {
    settings: &'a WorkerSettings,
    state: &'a Mutex<WorkerState>,
    inspector: &'a dyn ProgramInspector,
    programs: ProgramCache,
}

/// A process that is suspended before its constructors, and thus before the profile runtime reads
/// `LLVM_PROFILE_FILE`.
struct StartingProcess {
    pid: u32,
    test: TestSequence,
    image: ProcessImage,
    program: Program,
}

impl<'a> ProgramStartHandler<'a> {
    pub fn new(
        settings: &'a WorkerSettings,
        state: &'a Mutex<WorkerState>,
        inspector: &'a dyn ProgramInspector,
    ) -> Self {
        Self {
            settings,
            state,
            inspector,
            programs: ProgramCache::default(),
        }
    }

    /// Returns the path of the program, unless the call does not come from a starting one.
    pub fn handle_start(&mut self, pid: u32) -> io::Result<Option<PathBuf>> {
        let Some(image) = ProcessImage::read(pid)? else {
            return Ok(None);
        };
        let path = std::fs::read_link(format!("/proc/{pid}/exe"))?;
        let library_path = image.find_variable("LD_LIBRARY_PATH");
        let library_path =
            String::from_utf8_lossy(library_path.map_or_default(|variable| variable.value));
        // The file can be deleted, or in another mount namespace.
        let program = self
            .programs
            .find_program(&path, &library_path, self.inspector)?;
        let program = program.unwrap_or_else(|| Program {
            path: path.clone(),
            ..Program::default()
        });
        let inherited_pattern = self
            .find_profile_variable(&image)
            .map(|(_, pattern)| pattern);
        let test = {
            let state = self.state.lock();
            inherited_pattern.map_or(state.current_test, |pattern| state.find_test(pattern))
        };
        let process = StartingProcess {
            pid,
            test,
            image,
            program,
        };

        let mut destination = Destination::Elsewhere(MissingReason::Redirected);
        if let Some((variable, _)) = self.find_profile_variable(&process.image) {
            destination = self.select_destination(&process)?;
            write_destination(pid, &variable, destination)?;
        }
        if path.ends_with("cp") || path.ends_with("install") {
            self.record_copied_tools(&process)?;
        }
        self.state
            .lock()
            .processes
            .record_exec(pid, test, process.program, destination);
        Ok(Some(path))
    }

    /// Finds the variable that litguard has set, which a parent can have hidden or rewritten.
    fn find_profile_variable<'b>(
        &self,
        image: &'b ProcessImage,
    ) -> Option<(Variable<'b>, ProfilePattern)> {
        let variable = PROFILE_VARIABLES
            .iter()
            .find_map(|name| image.find_variable(name))?;
        let pattern = ProfilePattern::parse_below(variable.value, &self.settings.directory)?;
        Some((variable, pattern))
    }

    fn select_destination(&self, process: &StartingProcess) -> io::Result<Destination> {
        let StartingProcess {
            test, ref program, ..
        } = *process;
        let per_process = Destination::Pattern(ProfilePattern::PerProcess(test));
        if program.instrumentation.module_count == 0 {
            // It can still load an instrumented library.
            return Ok(per_process);
        }
        if self.settings.is_test_output(program) {
            let mut state = self.state.lock();
            let is_copy = state
                .processes
                .get_activity(test)
                .copied_tool_sizes
                .contains(&program.identity.size);
            return Ok(if is_copy || self.settings.collects_test_programs {
                per_process
            } else {
                Destination::Elsewhere(MissingReason::BuiltByTest)
            });
        }
        if program.instrumentation.supports_continuous_mode
            && !self.names_incompatible_library(process)?
        {
            // The runtime does not create the directory in a child of an instrumented process.
            fs_err::create_dir_all(self.settings.directory.join(test.to_directory_name()))?;
            Ok(Destination::Pattern(ProfilePattern::Continuous(test)))
        } else if self.settings.options.reuses_profiles && !program.is_32_bit {
            let slot = self.state.lock().pool.acquire_slot(program.id, test);
            Ok(Destination::Pattern(ProfilePattern::Pooled(slot)))
        } else {
            Ok(per_process)
        }
    }

    /// Whether an argument names a plugin that would print an error in continuous mode.
    fn names_incompatible_library(&self, process: &StartingProcess) -> io::Result<bool> {
        for argument in process.image.read_arguments()? {
            for word in argument.split(['=', ',']) {
                if word.ends_with(".so") || word.contains(".so.") {
                    let path = make_absolute(process.pid, Path::new(word))?;
                    let library = self.inspector.inspect_program(&path, "");
                    if library.module_count > 0 && !library.supports_continuous_mode {
                        return Ok(true);
                    }
                }
            }
        }
        Ok(false)
    }

    /// A copy of a suite's tool is a new file, but the test has not built it.
    fn record_copied_tools(&mut self, process: &StartingProcess) -> io::Result<()> {
        for argument in process.image.read_arguments()? {
            let path = make_absolute(process.pid, Path::new(&argument))?;
            if let Some(source) = self.programs.find_program(&path, "", self.inspector)?
                && !self.settings.is_test_output(&source)
            {
                let mut state = self.state.lock();
                state
                    .processes
                    .get_activity(process.test)
                    .copied_tool_sizes
                    .push(source.identity.size);
            }
        }
        Ok(())
    }
}

/// Overwrites `variable`. Children inherit the result, so every program gets its own value.
fn write_destination(pid: u32, variable: &Variable, destination: Destination) -> io::Result<()> {
    let entry = match destination {
        Destination::Elsewhere(_) => PROFILE_VARIABLES[1].into(),
        Destination::Pattern(pattern) => {
            let pattern = pattern.format();
            let directory = &variable.value[..variable.value.len() - pattern.len()];
            [
                PROFILE_VARIABLES[0].as_bytes(),
                b"=",
                directory,
                pattern.as_bytes(),
            ]
            .concat()
        }
    };
    seccomp::write_memory(pid, variable.address, &entry)
}
