//! The page of one crash. It embeds the crash's files, so that `html/` can be served alone.

use std::path::Path;

use anyhow::Result;
use askama::Template;

use super::crash_files::{CrashFiles, LogFile};
use super::inline_data;
use crate::report::crash::{self, CrashField};
use crate::report::escape;
use crate::store::crash_record::CrashRecord;

#[derive(Template)]
#[template(path = "crash.html")]
struct CrashPage<'a> {
    record: &'a CrashRecord,
    directory: String,
    fields: Vec<CrashField>,
    input_json: Option<String>,
    /// If false, `input_json` is the manifest's excerpt.
    is_input_complete: bool,
    report: Option<String>,
    logs: Vec<LogFile>,
}

impl CrashPage<'_> {
    const ROOT: &'static str = "../";
}

pub fn render_page(crash: &CrashRecord, run_directory: &Path) -> Result<String> {
    let files = CrashFiles::open(crash, run_directory)?;
    let input = files.read_input()?;
    let input_text = input.as_ref().or(crash.input.as_ref());
    let input_json = input_text.map(serde_json::to_string).transpose()?;
    let page = CrashPage {
        record: crash,
        directory: crash::get_directory(crash),
        fields: crash::list_fields(crash),
        input_json: input_json.as_deref().map(inline_data::escape_json),
        is_input_complete: input.is_some(),
        report: files.read_report()?,
        logs: files.read_logs()?,
    };
    Ok(page.render()?)
}
