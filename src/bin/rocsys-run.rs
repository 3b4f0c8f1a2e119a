//! `rocsys-run`: traces a program.

fn main() -> std::process::ExitCode {
    let about = "Run a program and trace its ranges, GPU calls, kernels and probes";
    rocsys::run_command::main(rocsys::flags::command("rocsys-run", about), false)
}
