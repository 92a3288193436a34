//! Writes the reports of a run into a staging directory. A report that fails does not stop the
//! others; the errors are returned.

use std::io;
use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;

use super::{cobertura, html, junit, junit_suites, lcov, markdown};
use crate::coverage::index::CoverageIndex;
use crate::store::file_names::{
    COBERTURA_FILE, HTML_DIRECTORY, HTML_INDEX_FILE, JUNIT_FILE, LCOV_FILE, SUMMARY_FILE,
};
use crate::store::manifest::RunManifest;
use crate::sys::fs;

pub struct ReportWriter<'a> {
    manifest: &'a RunManifest,
    index: Option<&'a CoverageIndex>,
    /// Contains the crashes' files and any earlier reports.
    run_directory: &'a Path,
}

/// Writes one report into the given directory.
type WriteReport<'a> = fn(&ReportWriter<'a>, &Path) -> Result<()>;

impl<'a> ReportWriter<'a> {
    pub fn new(
        manifest: &'a RunManifest,
        index: Option<&'a CoverageIndex>,
        run_directory: &'a Path,
    ) -> Self {
        Self {
            manifest,
            index,
            run_directory,
        }
    }

    pub fn write_all_reports(&self, destination: &Path) -> Vec<anyhow::Error> {
        // The verdicts are written first, because they matter most if the disk fills up.
        let mut errors = self.write_reports(destination, &[Self::write_junit, Self::write_summary]);
        let coverage_reports = [Self::write_lcov, Self::write_cobertura, Self::write_html];
        errors.extend(self.write_reports(destination, &coverage_reports));
        errors
    }

    /// Writes the reports that show the outcome and the gate result.
    pub fn write_outcome_reports(&self, destination: &Path) -> Vec<anyhow::Error> {
        self.write_reports(
            destination,
            &[Self::write_junit, Self::write_summary, Self::update_html],
        )
    }

    fn write_reports(&self, destination: &Path, reports: &[WriteReport<'a>]) -> Vec<anyhow::Error> {
        reports
            .par_iter()
            .filter_map(|write_report| write_report(self, destination).err())
            .collect()
    }

    fn write_junit(&self, destination: &Path) -> Result<()> {
        fs::write_atomically_with(&destination.join(JUNIT_FILE), |file| {
            junit::write_document(file, &junit_suites::build_suites(self.manifest))
        })
    }

    fn write_summary(&self, destination: &Path) -> Result<()> {
        fs::write_atomically(
            &destination.join(SUMMARY_FILE),
            markdown::render_summary(self.manifest),
        )
    }

    fn write_lcov(&self, destination: &Path) -> Result<()> {
        // llvm-cov's file also covers the binaries that are not in the index.
        let Some(index) = self.index.filter(|_| !self.manifest.lcov_from_llvm_cov) else {
            return Ok(());
        };
        fs::write_atomically_with(&destination.join(LCOV_FILE), |file| {
            lcov::write_lcov(file, index).map_err(to_io_error)
        })
    }

    fn write_cobertura(&self, destination: &Path) -> Result<()> {
        let Some(index) = self.index else {
            return Ok(());
        };
        let classes = cobertura::render_classes(index)?;
        fs::write_atomically_with(&destination.join(COBERTURA_FILE), |file| {
            cobertura::write_document(file, &self.manifest.source.root, &classes)
        })
    }

    fn write_html(&self, destination: &Path) -> Result<()> {
        let html_directory = destination.join(HTML_DIRECTORY);
        html::write_report(
            &html_directory,
            self.run_directory,
            self.manifest,
            self.index,
        )
    }

    /// Updates the HTML report of `run_directory`, if it has one.
    fn update_html(&self, destination: &Path) -> Result<()> {
        if !self.run_directory.join(HTML_INDEX_FILE).exists() {
            return Ok(());
        }
        if !html::has_current_assets(&self.run_directory.join(HTML_DIRECTORY)) {
            return self.write_html(destination);
        }
        let html_directory = destination.join(HTML_DIRECTORY);
        html::write_outcome_pages(
            &html_directory,
            self.run_directory,
            self.manifest,
            self.index,
        )
    }
}

fn to_io_error(error: anyhow::Error) -> io::Error {
    error.downcast().unwrap_or_else(io::Error::other)
}
