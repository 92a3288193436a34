//! How the engine learns whether candidates are interesting.

use crate::triage::error::Result;
use crate::triage::reduction::{InterestingnessTest, IrForm, IrPrinter, ReductionContext};

/// Tests a batch of candidates with as few processes as the tool allows.
pub trait CandidateTester: Sync {
    fn get_batch_limits(&self) -> BatchLimits;

    fn find_first_interesting(&self, batch: &[&str]) -> Result<Option<InterestingCandidate>>;
}

/// A batch ends at whichever limit it reaches first.
#[derive(Clone, Copy)]
pub struct BatchLimits {
    pub candidate_count: usize,
    pub byte_count: usize,
    /// Whether all candidates of a batch share one process, so that a rejected one is cheap.
    pub shares_process: bool,
}

pub struct InterestingCandidate {
    pub index_in_batch: usize,
    /// The exact bytes that the interestingness test accepted.
    pub input: Vec<u8>,
}

/// How the text of a candidate becomes the input of the interestingness test.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Conversion {
    Identity,
    /// Each character stands for one byte of an input that is not UTF-8.
    Latin1,
    /// The tool prints MLIR's custom form, for a script that rejects the generic form.
    CustomForm,
    /// The text is unchanged, but is rejected unless it passes the verifier.
    Verify,
}

impl Conversion {
    /// Returns the bytes of `text`, before the tool prints or verifies them.
    pub fn encode_text(self, text: &str) -> Vec<u8> {
        match self {
            Self::Latin1 => text.chars().map(|character| character as u8).collect(),
            _ => text.into(),
        }
    }
}

/// Tests each candidate in a process of its own.
#[derive(Clone, Copy)]
pub struct IsolatedTester<'a> {
    test: &'a dyn InterestingnessTest,
    printer: &'a dyn IrPrinter,
    conversion: Conversion,
}

impl<'a> IsolatedTester<'a> {
    pub fn new(context: ReductionContext<'a>, conversion: Conversion) -> Self {
        Self {
            test: context.test,
            printer: context.printer,
            conversion,
        }
    }

    /// Returns the converted `text` if it is interesting.
    pub fn test_candidate(&self, text: &str) -> Result<Option<Vec<u8>>> {
        match self.convert_text(text)? {
            Some(input) if self.test.is_interesting(&input)? => Ok(Some(input)),
            _ => Ok(None),
        }
    }

    /// Tests the candidates of `batch` at `indexes`, in order, until one is interesting.
    pub fn confirm_first(
        &self,
        batch: &[&str],
        indexes: impl IntoIterator<Item = usize>,
    ) -> Result<Option<InterestingCandidate>> {
        for index_in_batch in indexes {
            if let Some(input) = self.test_candidate(batch[index_in_batch])? {
                return Ok(Some(InterestingCandidate {
                    index_in_batch,
                    input,
                }));
            }
        }
        Ok(None)
    }

    fn convert_text(&self, text: &str) -> Result<Option<Vec<u8>>> {
        let print = || {
            self.printer.print_ir(
                text.as_bytes(),
                IrForm::Custom {
                    with_locations: false,
                },
            )
        };
        Ok(match self.conversion {
            Conversion::Identity | Conversion::Latin1 => Some(self.conversion.encode_text(text)),
            Conversion::CustomForm => print()?,
            Conversion::Verify => print()?.map(|_| text.into()),
        })
    }
}

impl CandidateTester for IsolatedTester<'_> {
    fn get_batch_limits(&self) -> BatchLimits {
        BatchLimits {
            candidate_count: 1,
            byte_count: usize::MAX,
            shares_process: false,
        }
    }

    fn find_first_interesting(&self, batch: &[&str]) -> Result<Option<InterestingCandidate>> {
        self.confirm_first(batch, 0..batch.len())
    }
}

/// Returns `input` as text, and the conversion that restores its bytes.
pub fn decode_input(input: &[u8]) -> (String, Conversion) {
    match str::from_utf8(input) {
        Ok(text) => (text.to_owned(), Conversion::Identity),
        Err(_) => (
            input.iter().copied().map(char::from).collect(),
            Conversion::Latin1,
        ),
    }
}
