fn main() -> std::process::ExitCode {
    trialtap_launcher::main()
}
