fn main() -> std::process::ExitCode {
    trialtap::launch_main()
}
