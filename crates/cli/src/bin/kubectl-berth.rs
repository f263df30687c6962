//! kubectl runs a program of this name, if it is on PATH, for `kubectl berth`.

fn main() -> std::process::ExitCode {
    berth_cli::main("kubectl berth")
}
