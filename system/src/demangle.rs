//! Turns linker symbols into the names that programmers wrote.

/// Demangles a Rust or C++ symbol. Any other name comes back unchanged.
pub fn demangle(symbol: &str) -> String {
    if let Some(rust) = rustc_demangle::try_demangle(symbol).ok().filter(|_| is_rust(symbol)) {
        return format!("{rust:#}");
    }
    // Without the prefix check, a C function named `f` would be read as the type `float`.
    symbol
        .starts_with("_Z")
        .then(|| cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok())
        .flatten()
        .unwrap_or_else(|| symbol.to_owned())
}

/// Legacy Rust symbols are also valid C++ ones, and differ only by their trailing hash.
fn is_rust(symbol: &str) -> bool {
    symbol.starts_with("_R")
        || symbol.rmatch_indices("17h").any(|(at, _)| {
            let hash = symbol.as_bytes().get(at + 3..at + 20).unwrap_or_default();
            hash.last() == Some(&b'E') && hash[..16].iter().all(u8::is_ascii_hexdigit)
        })
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn each_language_gets_its_own_spelling() {
        assert_eq!(demangle("_Z5saxpyPfi"), "saxpy(float*, int)");
        assert_eq!(demangle("_ZN4core3fmt5write17h0123456789abcdefE"), "core::fmt::write");
        assert_eq!(demangle("f"), "f");
        assert_eq!(demangle("_Znot a symbol"), "_Znot a symbol");
    }
}
