//! The `mpi-launch` command.

mod cli;

fn main() -> std::process::ExitCode {
    mpi_launch::run_agent_if_asked();
    cli::main()
}
