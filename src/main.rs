fn main() -> std::process::ExitCode {
    fission_gitops::cli::main()
}
