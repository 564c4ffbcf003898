//! The `tilewright` binary.

fn main() -> std::process::ExitCode {
    tilewright_cli::main(std::env::args_os()).into()
}
