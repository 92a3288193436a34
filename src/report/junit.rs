//! Writes JUnit XML that is well-formed for any text.

use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};
use rustc_hash::FxHashMap;

use super::escape::{to_printable, to_single_line};

/// A `testsuite` element.
pub struct TestSuite {
    pub name: String,
    pub cases: Vec<TestCase>,
}

/// A `testcase` element.
pub struct TestCase {
    pub classname: String,
    pub name: String,
    pub seconds: f64,
    pub status: TestStatus,
    /// The content of `failure` or `error`, or else of `system-out`.
    pub text: String,
}

/// Each variant but `Passed` contains the `message` attribute.
pub enum TestStatus {
    Passed,
    Skipped(String),
    Failed(String),
    /// The case could not be evaluated.
    Error(String),
}

type XmlWriter<'a> = Writer<&'a mut dyn Write>;

/// Writes the document. Equal pairs of `classname` and `name` are made unique, because GitLab
/// keeps only one case of each pair.
pub fn write_document(output: &mut dyn Write, suites: &[TestSuite]) -> io::Result<()> {
    let mut xml = Writer::new_with_indent(output, ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let mut names = UniqueNames::default();
    let all_cases = suites.iter().flat_map(|suite| &suite.cases);
    write_group(&mut xml, "testsuites", "litguard", all_cases, |xml| {
        for suite in suites {
            write_group(xml, "testsuite", &suite.name, &suite.cases, |xml| {
                suite
                    .cases
                    .iter()
                    .try_for_each(|case| write_case(xml, case, &mut names))
            })?;
        }
        Ok(())
    })?;
    xml.into_inner().write_all(b"\n")
}

/// Writes the element `tag`, with the totals of `cases` as attributes.
fn write_group<'a>(
    xml: &mut XmlWriter,
    tag: &str,
    name: &str,
    cases: impl IntoIterator<Item = &'a TestCase>,
    write_children: impl FnOnce(&mut XmlWriter) -> io::Result<()>,
) -> io::Result<()> {
    let [
        mut test_count,
        mut failure_count,
        mut error_count,
        mut skipped_count,
    ] = [0_usize; 4];
    let mut seconds = 0.0;
    for case in cases {
        test_count += 1;
        seconds += case.seconds;
        match case.status {
            TestStatus::Passed => {}
            TestStatus::Skipped(_) => skipped_count += 1,
            TestStatus::Failed(_) => failure_count += 1,
            TestStatus::Error(_) => error_count += 1,
        }
    }
    xml.create_element(tag)
        .with_attributes([
            ("name", to_single_line(name).as_str()),
            ("tests", &test_count.to_string()),
            ("failures", &failure_count.to_string()),
            ("errors", &error_count.to_string()),
            ("skipped", &skipped_count.to_string()),
            ("time", &format!("{seconds:.3}")),
        ])
        .write_inner_content(write_children)?;
    Ok(())
}

fn write_case(xml: &mut XmlWriter, case: &TestCase, names: &mut UniqueNames) -> io::Result<()> {
    let name = to_single_line(&case.name);
    let classname = names.reserve_classname(to_single_line(&case.classname), &name);
    let element = xml.create_element("testcase").with_attributes([
        ("classname", classname.as_str()),
        ("name", &name),
        ("time", &format!("{:.3}", case.seconds)),
    ]);
    let text = to_printable(&case.text);
    if matches!(case.status, TestStatus::Passed) && text.is_empty() {
        element.write_empty()?;
        return Ok(());
    }
    element.write_inner_content(|xml| match &case.status {
        TestStatus::Passed => write_text_element(xml, "system-out", None, &text),
        TestStatus::Failed(message) => write_text_element(xml, "failure", Some(message), &text),
        TestStatus::Error(message) => write_text_element(xml, "error", Some(message), &text),
        TestStatus::Skipped(message) => {
            write_text_element(xml, "skipped", Some(message), "")?;
            if !text.is_empty() {
                write_text_element(xml, "system-out", None, &text)?;
            }
            Ok(())
        }
    })?;
    Ok(())
}

fn write_text_element(
    xml: &mut XmlWriter,
    tag: &str,
    message: Option<&str>,
    text: &str,
) -> io::Result<()> {
    let mut element = xml.create_element(tag);
    if let Some(message) = message {
        element = element.with_attribute(("message", to_single_line(message).as_str()));
    }
    if text.is_empty() {
        element.write_empty()?;
    } else {
        element.write_text_content(BytesText::new(text))?;
    }
    Ok(())
}

/// Counts the uses of each pair of `classname` and `name`.
#[derive(Default)]
struct UniqueNames(FxHashMap<(String, String), usize>);

impl UniqueNames {
    /// Returns a `classname` that is not yet used with `name`. A number is appended to the suite's
    /// name, so that the pair still ends with the test's path.
    fn reserve_classname(&mut self, mut classname: String, name: &str) -> String {
        loop {
            let use_count = self.0.entry((classname.clone(), name.into())).or_default();
            *use_count += 1;
            if *use_count == 1 {
                return classname;
            }
            classname = match classname.split_once('.') {
                Some((suite, path)) => format!("{suite}-{use_count}.{path}"),
                None => format!("{classname}-{use_count}"),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_name_gets_numbered_suite() {
        let mut names = UniqueNames::default();
        let classnames = [(); 3].map(|()| names.reserve_classname("suite.a_b".into(), "t"));
        assert_eq!(classnames, ["suite.a_b", "suite-2.a_b", "suite-3.a_b"]);
    }
}
