fn main() -> std::process::ExitCode {
    trialtap::main()
}
