//! The coverage mapping of a binary, versions 4 to 7.

mod decisions;
mod decoder;
mod function_mapping;
mod sections;

#[cfg(test)]
pub use function_mapping::Condition;
pub use function_mapping::{
    Counter, CounterExpression, Decision, FunctionMapping, PathId, Region, RegionKind,
};
pub use sections::{EncodedMapping, Mapping, MappingError, RecordDigest, Sections, parse_mapping};
