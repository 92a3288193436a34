//! Decides from the source text which lines count, where the coverage mapping alone is wrong.

mod classifier;
mod compile_time;
mod line_table;
mod macro_arguments;
mod unmapped;

pub use classifier::{ClassifiedFile, FileInput, classify_file, classify_unmapped_file};
pub use compile_time::exclude_compile_time_functions;
pub use macro_arguments::MacroCatalog;
