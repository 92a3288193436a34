//! The Action's inputs.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result};

pub struct Inputs {
    pub task: Task,
    pub base: BaseInput,
    pub uses_baseline: bool,
    pub selects_tests: bool,
    pub baseline_name: Option<String>,
}

pub enum Task {
    Run {
        command: Vec<OsString>,
        shard: Option<ShardInput>,
    },
    /// Contains the directory into which the shards' artifacts were downloaded.
    Combine(PathBuf),
}

impl Task {
    pub fn is_shard(&self) -> bool {
        matches!(self, Self::Run { shard: Some(_), .. })
    }
}

pub enum BaseInput {
    /// The event's base, or else the configured one.
    Automatic,
    Disabled,
    Revision(String),
}

impl From<&str> for BaseInput {
    fn from(value: &str) -> Self {
        match value {
            "" => Self::Automatic,
            "none" => Self::Disabled,
            revision => Self::Revision(revision.into()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ShardInput {
    /// Starts at 1.
    pub index: u32,
    pub total: u32,
}

impl FromStr for ShardInput {
    type Err = anyhow::Error;

    fn from_str(value: &str) -> Result<Self> {
        let parse_shard = || {
            let (index, total) = value.split_once('/')?;
            let shard = Self {
                index: index.trim().parse().ok()?,
                total: total.trim().parse().ok()?,
            };
            (1..=shard.total).contains(&shard.index).then_some(shard)
        };
        parse_shard().with_context(|| {
            format!(
                "invalid value '{value}' for the input 'shard': expected INDEX/TOTAL, such as 1/4"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shard_index_must_be_between_one_and_total() {
        assert_eq!(
            "2/2".parse::<ShardInput>().unwrap(),
            ShardInput { index: 2, total: 2 }
        );
        for value in ["0/2", "3/2", "2", "a/b", "1/-1"] {
            assert!(value.parse::<ShardInput>().is_err(), "{value}");
        }
    }
}
