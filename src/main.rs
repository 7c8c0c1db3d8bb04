fn main() -> std::process::ExitCode {
    certkeeper::main()
}
