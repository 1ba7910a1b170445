fn main() -> std::process::ExitCode {
    trialtap::cli_main()
}
