//! From raw profiles to the coverage of each line.
//!
//! [`collector`] validates and merges profiles with [`profile`], and finds their [`binaries`].
//! [`index`] stores the result as a [`model`], which [`evaluate`] and [`line_rules`] compute.

pub mod binaries;
pub mod collector;
pub mod evaluate;
pub mod index;
pub mod line_rules;
pub mod model;
pub mod profile;
