//! `gate` and `stamp`.

mod baseline;
mod classification;
mod fixture;
mod git;
mod property;
mod staleness;
mod thresholds;
