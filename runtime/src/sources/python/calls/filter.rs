//! Applies the user's patterns for modules and functions.

use super::super::api::{Address, Gil};
use crate::{
    config::key,
    core::{
        python::{OwnMemory, codes},
        session,
    },
    python::{Code, Layout},
};

/// # Safety
/// `code` and `globals` must be those of a frame that is alive, and the layout a checked one.
pub(super) unsafe fn keeps(
    gil: Gil,
    code: Address,
    globals: Address,
    layout: &Layout,
) -> Option<bool> {
    // SAFETY: the caller guarantees a live frame and a checked layout. The code keeps its name
    // alive, and `module` is a reference.
    unsafe {
        let code = Code::read(code, layout, &mut OwnMemory::new()).filter(|it| !it.is_hidden())?;
        let function = gil.utf8(code.name.object).unwrap_or(codes::bytes_of(code.name));
        let module = if globals == 0 { None } else { gil.item(globals, c"__name__") };
        let module = module.as_ref().and_then(|it| gil.utf8(it.address())).unwrap_or_default();
        Some(
            passes(key::PYTHON_MODULE, key::PYTHON_MODULE_EXCLUDE, |it| is_in_package(module, it))
                && passes(key::PYTHON_FUNCTION, key::PYTHON_FUNCTION_EXCLUDE, |it| {
                    is_function(function, it)
                }),
        )
    }
}

pub(super) fn keeps_all() -> bool {
    use key::*;
    let keys = [PYTHON_MODULE, PYTHON_MODULE_EXCLUDE, PYTHON_FUNCTION, PYTHON_FUNCTION_EXCLUDE];
    !keys.into_iter().any(|key| session::config().is_on(key))
}

fn passes(include: &'static str, exclude: &'static str, is_match: impl Fn(&[u8]) -> bool) -> bool {
    let config = session::config();
    (!config.is_on(include) || config.values(include).any(&is_match))
        && !config.values(exclude).any(&is_match)
}

fn dots(name: &[u8]) -> impl Iterator<Item = usize> {
    name.iter().enumerate().filter(|(_, byte)| **byte == b'.').map(|(at, _)| at)
}

/// Whether the pattern matches the module, or a package that it is in.
fn is_in_package(module: &[u8], pattern: &[u8]) -> bool {
    dots(module).filter_map(|at| module.get(..at)).chain([module]).any(|it| matches(it, pattern))
}

/// Whether the pattern matches the qualified name, or that without its first parts.
fn is_function(name: &[u8], pattern: &[u8]) -> bool {
    dots(name).filter_map(|at| name.get(at + 1..)).chain([name]).any(|it| matches(it, pattern))
}

/// A `*` stands for any text.
fn matches(text: &[u8], pattern: &[u8]) -> bool {
    let mut parts = pattern.split(|&byte| byte == b'*');
    let Some(rest) = parts.next().and_then(|first| text.strip_prefix(first)) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    let rest = parts.try_fold(rest, |rest, part| {
        (0..=rest.len()).find_map(|at| rest.get(at..)?.strip_prefix(part))
    });
    rest.is_some_and(|rest| rest.ends_with(last))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_covers_its_modules_and_a_name_its_methods() {
        for (pattern, module, function) in [
            ("torch", true, false),
            ("torch.n", false, false),
            ("linear", false, true),
            ("nn.linear", false, true),
            ("*.nn", true, false),
            ("t*n*r", true, true),
            ("t*linear*r", false, false),
        ] {
            let (name, bytes) = (b"torch.nn.linear", pattern.as_bytes());
            let found = (is_in_package(name, bytes), is_function(name, bytes));
            assert_eq!(found, (module, function), "{pattern}");
        }
    }
}
