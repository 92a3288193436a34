use std::process::ExitCode;

/// A run allocates several small objects for each function. mimalloc serves them from huge pages,
/// which avoids most page faults.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    litguard::main()
}
