//! Parsers and writers for LLVM's binary and text formats. No I/O.

pub mod backtrace;
pub mod byte_reader;
pub mod concurrency;
pub mod correlation;
pub mod covmap;
pub mod crash_output;
pub mod demangle;
pub mod function_query;
pub mod ir;
pub mod name_table;
pub mod object_file;
pub mod option_table;
pub mod profdata;
pub mod profraw;
pub mod proftext;
pub mod validation;
pub mod zlib;
