//! `rocsys-sample`: traces a program and samples its call stacks.

fn main() -> std::process::ExitCode {
    let about = "Run a program as rocsys-run does, and sample its call stacks";
    rocsys::run_command::main(rocsys::flags::command("rocsys-sample", about), true)
}
