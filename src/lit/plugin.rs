//! The Python plugin, which is embedded in the program, and the directory that it runs from.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::sys::fs::TempDirectory;

macro_rules! embed_files {
    ($($path:literal,)*) => {
        &[$(($path, include_str!(concat!("../../lit-plugin/", $path)))),*]
    };
}

/// The path and the content of each file.
const FILES: &[(&str, &str)] = embed_files![
    "hook/litguard.site.cfg",
    "hook/sitecustomize.py",
    "litguard_lit/__init__.py",
    "litguard_lit/command.py",
    "litguard_lit/config_dependencies.py",
    "litguard_lit/crash_capture.py",
    "litguard_lit/discovery.py",
    "litguard_lit/event_client.py",
    "litguard_lit/external_shell.py",
    "litguard_lit/internal_shell.py",
    "litguard_lit/main_process.py",
    "litguard_lit/monkeypatch.py",
    "litguard_lit/seccomp.py",
    "litguard_lit/startup.py",
    "litguard_lit/trap.bash",
    "litguard_lit/trap_record.bash",
    "litguard_lit/worker.py",
];

/// Returns Python code for a `lit.cfg` that unpacks the plugin and installs it.
pub fn generate_loader() -> Result<String> {
    let loader = include_str!("../../lit-plugin/loader.py");
    // A JSON array of strings is also a Python literal.
    let files = serde_json::to_string(FILES)?;
    Ok(format!("{loader}\nload_litguard(lit_config, {files})\n"))
}

/// The content of the plugin's `settings.json`.
#[derive(Serialize)]
#[serde(tag = "mode", rename_all = "snake_case")]
pub(super) enum PluginSettings<'a> {
    /// Run the tests and send events.
    Run {
        socket_path: &'a Path,
        crash_directory: &'a Path,
        records_dependencies: bool,
    },
    /// Write the discovered tests to `output_path` and exit.
    List {
        output_path: &'a Path,
        test_paths: &'a [PathBuf],
        check_supported: &'a [String],
    },
}

/// A temporary directory for the plugin, the pending profiles and the inputs of crashes.
pub struct SessionDirectory {
    directory: TempDirectory,
}

impl SessionDirectory {
    pub fn new() -> Result<Self> {
        let directory = TempDirectory::new()?;
        let path = directory.path();
        ensure!(
            path.to_str()
                .is_some_and(|text| !text.contains(['%', ':', '\n'])),
            "the temporary directory {} contains `%`, `:`, a line break or invalid UTF-8, which \
             the profile runtime or Python cannot handle; set TMPDIR to another directory",
            path.display()
        );
        for name in ["plugin/hook", "plugin/litguard_lit"] {
            fs_err::create_dir_all(directory.join(name))?;
        }
        for (name, content) in FILES {
            fs_err::write(directory.join("plugin").join(name), content)?;
        }
        Ok(Self { directory })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Writes `settings`, and returns the environment variables that load the plugin into lit.
    /// lit-plugin/litguard_lit/startup.py explains why there are two.
    pub(super) fn configure_plugin(
        &self,
        settings: &PluginSettings,
    ) -> Result<[(&'static str, OsString); 2]> {
        let settings_path = self.directory.join("plugin/settings.json");
        fs_err::write(settings_path, serde_json::to_vec(settings)?)?;
        let hook_directory = self.directory.join("plugin/hook");
        let option = format!("--config-prefix={}/litguard", hook_directory.display());

        let mut python_path = hook_directory.into_os_string();
        if let Some(user_path) = std::env::var_os("PYTHONPATH")
            && !user_path.is_empty()
        {
            python_path.extend([":".into(), user_path]);
        }
        let mut lit_options = std::env::var_os("LIT_OPTS").unwrap_or_default();
        lit_options.push(format!(" {}", shlex::try_quote(&option)?));
        Ok([("PYTHONPATH", python_path), ("LIT_OPTS", lit_options)])
    }
}
