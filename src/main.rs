//! The `wherefore` command. Its code is in the library, where the Python package finds it too.

// Linting builds that code out here as well, which proves that it uses only the public API.
#[cfg(clippy)]
pub mod cli;

#[global_allocator]
static ALLOCATOR: wherefore::CommandAllocator = wherefore::CommandAllocator;

fn main() -> std::process::ExitCode {
    wherefore::cli::main(std::env::args_os().collect()).into()
}
