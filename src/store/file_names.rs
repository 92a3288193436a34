//! The paths inside an output directory.

pub const MANIFEST_FILE: &str = "run.json";
pub const INVENTORY_FILE: &str = "litguard-files.json";
pub const JUNIT_FILE: &str = "junit.xml";
pub const SUMMARY_FILE: &str = "summary.md";
pub const LCOV_FILE: &str = "coverage.lcov";
pub const COBERTURA_FILE: &str = "coverage.cobertura.xml";
pub const INDEX_DIRECTORY: &str = "index";
pub const HTML_DIRECTORY: &str = "html";
pub const HTML_INDEX_FILE: &str = "html/index.html";
pub const CRASHES_DIRECTORY: &str = "crashes";
