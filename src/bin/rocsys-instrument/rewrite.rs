//! With `-o`: writes an instrumented copy of one file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rocsys::messages::shell_word;
use rocsys_rewriter::{Input, Module, Origin};

use crate::arguments::Arguments;
use crate::files;
use crate::instrumenter::Instrumenter;

pub(crate) fn run(arguments: Arguments, output: Option<PathBuf>) -> Result<()> {
    let path = files::find_input(&arguments.program[0])?;
    let mut instrumenter = Instrumenter::new(arguments, &path)?;
    let input = Input::open(&path).with_context(|| path.display().to_string())?;
    let module = Module::new(&input).with_context(|| path.display().to_string())?;
    let is_library = module.interpreter().is_none();
    let output = output.unwrap_or_else(|| files::default_output(&path, is_library));
    files::check_output(&path, &output)?;
    if let Some(word) = instrumenter.arguments.program.get(1) {
        let word = word.display();
        instrumenter.log.say(
            0,
            format_args!("{word} and what follows it have no effect: with -o, nothing is run"),
        );
    }

    let functions = instrumenter.select(&module);
    instrumenter.report(&functions, &[output.clone().into()])?;
    if instrumenter.arguments.simulate {
        return Ok(());
    }
    let directory = files::directory_of(&output);
    let origin = files::origin_of(&path, is_library)?;
    if !files::is_same_file(&origin, directory) {
        instrumenter.options.origin = Origin::CopyThen(origin);
    }
    let staged = files::stage(&module, &functions, &instrumenter.options, &path, directory)?;
    // A path through a directory that was only now made can lead back to the input.
    files::check_output(&path, &output)?;
    staged.persist(&output).with_context(|| format!("cannot write {}", output.display()))?;

    let next = if is_library {
        library_command(&module, &output)?
    } else {
        format!(
            "rocsys-run -- {}",
            shell_word(&directory.join(output.file_name().unwrap_or_default()))
        )
    };
    instrumenter.log.say(0, format_args!("wrote {}; trace it with:\n  {next}", output.display()));
    Ok(())
}

/// The loader finds a library by its name; a copy under another name has to be loaded first.
fn library_command(module: &Module, output: &Path) -> Result<String> {
    let output = output.canonicalize()?;
    let wanted = module.soname().unwrap_or(module.name().as_bytes());
    let setting = match output.file_name().is_some_and(|name| name.as_encoded_bytes() == wanted) {
        true => format!(
            "LD_LIBRARY_PATH={}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}",
            shell_word(files::directory_of(&output))
        ),
        false => format!("LD_PRELOAD={}", shell_word(&output)),
    };
    Ok(format!("{setting} rocsys-run -- YOUR_PROGRAM"))
}
