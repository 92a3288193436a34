//! Demangles C++ and Rust symbols.

use cpp_demangle::{DemangleOptions, Symbol};

/// Returns the symbol in a profile name, without the `FILE:` or `FILE;` before a local function.
pub fn strip_file_prefix(name: &str) -> &str {
    let is_objective_c_method = name.ends_with(']');
    if is_objective_c_method {
        return name;
    }
    name.rsplit([':', ';']).next().unwrap_or(name)
}

/// Returns the name as it is written in the source. A name that is not mangled is unchanged.
pub fn demangle(name: &str, with_parameters: bool) -> String {
    let symbol = strip_file_prefix(name);
    if let Ok(rust_name) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust_name:#}");
    }
    let mut options = DemangleOptions::new().no_return_type();
    if !with_parameters {
        options = options.no_params();
    }
    if symbol.starts_with("_Z")
        && let Ok(parsed) = Symbol::new(symbol)
        && let Ok(cpp_name) = parsed.demangle_with_options(&options)
    {
        return cpp_name;
    }
    symbol.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_cpp_function_loses_file_prefix() {
        assert_eq!(demangle("a.cpp:_ZL3runi", true), "run(int)");
        assert_eq!(demangle("a.cpp;_ZL3runi", false), "run");
    }
}
