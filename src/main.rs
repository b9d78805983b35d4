fn main() -> std::process::ExitCode {
    shellfence::cli::main()
}
