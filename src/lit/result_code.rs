//! lit's result codes.

use serde::{Deserialize, Serialize};

/// The verdict of one test. The string forms are lit's own.
#[derive(
    Clone,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum ResultCode {
    Pass,
    FlakyPass,
    XFail,
    Unsupported,
    /// A filter or a shard boundary removed the test.
    Excluded,
    /// lit stopped before it ran the test.
    #[default]
    Skipped,
    Fail,
    Timeout,
    Unresolved,
    XPass,
    /// A code that a suite or a newer lit defines.
    #[serde(untagged)]
    #[strum(default)]
    Other(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_and_custom_codes_round_trip() {
        for (text, code) in [
            ("XFAIL", ResultCode::XFail),
            ("FLAKYPASS", ResultCode::FlakyPass),
            ("NOEXE", ResultCode::Other("NOEXE".into())),
        ] {
            assert_eq!(code.to_string(), text);
            assert_eq!(serde_json::to_value(&code).unwrap(), text);
            assert_eq!(
                serde_json::from_value::<ResultCode>(text.into()).unwrap(),
                code
            );
        }
    }
}
