fn main() -> std::process::ExitCode {
    apogee::cli::main()
}
