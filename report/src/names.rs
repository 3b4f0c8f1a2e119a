//! Fits the names of kernels and functions into a column, so that they can still be told apart.

use crate::text::{end_fitting, shorten};
use std::collections::BTreeMap;
use unicode_width::UnicodeWidthStr;

/// Each of `names` in at most `width` terminal cells. Those that differ still do, given room.
pub fn shorten_names(names: &[&str], width: usize) -> Vec<String> {
    /// Each round tells apart the names that the one before left alike.
    const ROUNDS: usize = 8;
    let is_long = |name: &str| name.width() > width;
    let plain: Vec<String> = names
        .iter()
        .map(|&name| if is_long(name) { simplify(name) } else { name.into() })
        .collect();
    let mut short: Vec<String> = plain.iter().map(|name| fit(name, width)).collect();
    for _ in 0..ROUNDS {
        let mut alike: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        short
            .iter()
            .zip(0..)
            .for_each(|(it, index)| alike.entry(it.clone()).or_default().push(index));
        alike.retain(|_, group| group.iter().any(|&index| names[index] != names[group[0]]));
        if alike.is_empty() {
            break;
        }
        for group in alike.values() {
            let is_lost = group.iter().all(|&index| plain[index] == plain[group[0]]);
            let source = |index: usize| if is_lost { names[index] } else { &plain[index] };
            let first = source(group[0]);
            let differing = group.iter().map(|&index| source(index)).filter(|it| *it != first);
            let shared = differing.map(|it| shared_len(first, it)).min().unwrap_or(0);
            let from = start_of_word(first, shared, width / 4);
            for &index in group.iter().filter(|&&index| is_long(names[index])) {
                short[index] = join(&plain[index], &source(index)[from..], width);
            }
        }
    }
    short
}

/// A C++ name without its return type, namespaces, parameters and lambdas. Others stay.
fn simplify(name: &str) -> String {
    if !name.contains("::") && !name.starts_with("void ") || !name.contains(['<', '(']) {
        return name.to_owned();
    }
    let name = name.strip_prefix("void ").unwrap_or(name).replace("(anonymous namespace)::", "");
    let (mut plain, mut depth) = (String::new(), 0usize);
    for character in name.chars() {
        match character {
            '(' | '{' => depth += 1,
            ')' | '}' => depth = depth.saturating_sub(1),
            _ if depth == 0 => plain.push(character),
            _ => {}
        }
    }
    let plain = plain.replace("::operator const", "").replace("::operator", "");
    let mut parts = plain.split("::").filter(|part| !part.is_empty());
    let mut result = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        if part.starts_with(is_word_character) {
            let scope = result.trim_end_matches(is_word_character).len();
            // A class says more than its member, such as `Gemm::run`, and is kept.
            match result[scope..].starts_with(char::is_lowercase) {
                true => result.truncate(scope),
                false => result += "::",
            }
        }
        result += part;
    }
    result
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// A template's first named argument mostly says what it does, as in `elementwise<4, AddFunctor>`.
fn fit(name: &str, width: usize) -> String {
    let Some(open) = name.find('<').filter(|_| name.width() > width) else {
        return shorten(name, width).into();
    };
    let named = name[open..].find(char::is_alphabetic).map_or(open, |at| open + at);
    let end = name[named..].find(|it| !is_word_character(it)).map_or(name.len(), |at| named + at);
    match name[..end].width() + 3 <= width {
        true => cut(name, width),
        false => join(name, &name[named..], width),
    }
}

/// The beginning of `name`, and as much of `part` as leaves that a third of the room.
fn join(name: &str, part: &str, width: usize) -> String {
    let part = cut(part, width.saturating_sub(3 + width / 3));
    let head = &name[..end_fitting(name, width.saturating_sub(3 + part.width()))];
    shorten(&format!("{head}...{part}"), width).into()
}

fn cut(text: &str, width: usize) -> String {
    match text.width() <= width {
        true => text.to_owned(),
        false => format!("{}...", &text[..end_fitting(text, width.saturating_sub(3))]),
    }
}

fn shared_len(a: &str, b: &str) -> usize {
    a.chars().zip(b.chars()).take_while(|(a, b)| a == b).map(|(it, _)| it.len_utf8()).sum()
}

/// Goes back from `at` by at most `limit` letters and digits.
fn start_of_word(text: &str, at: usize, limit: usize) -> usize {
    let before = text[..at].chars().rev().take(limit).take_while(|it| it.is_alphanumeric());
    at - before.map(char::len_utf8).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    fn torch_copy(lambda: u32) -> String {
        format!(
            "void at::native::unrolled_elementwise_kernel<at::native::direct_copy_kernel_cuda(\
             at::TensorIteratorBase&)::{{lambda()#3}}::operator()() const::{{lambda()#{lambda}}}::\
             operator()() const::{{lambda(float)#1}}, std::array<char*, 2ul>, 4>(int, float*)"
        )
    }

    #[test]
    fn a_template_keeps_what_it_does_at_any_width() {
        let short = |width| shorten_names(&[&torch_copy(7)], width).remove(0);
        assert_eq!(
            short(80),
            "unrolled_elementwise_kernel<direct_copy_kernel_cuda, array<char*, 2ul>, 4>"
        );
        assert_eq!(short(40), "unrolled_elem...direct_copy_kernel_cu...");
    }

    #[test]
    fn names_keep_the_part_in_which_they_differ() {
        let gemm =
            |tile| format!("Cijk_Ailk_Bljk_HHS_BH_Bias_AS_SAV_{tile}_MI16x16x1_SN_WS64_WG32_8_1");
        let names = [gemm("MT128x64"), gemm("MT256x64"), torch_copy(7), torch_copy(12)];
        let short = shorten_names(&names.each_ref().map(String::as_str), 40);
        for (short, part) in short.iter().zip(["MT128x64", "MT256x64", "7}", "12}"]) {
            assert!(short.contains(part), "{short}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_names_fit(names in vec(vec(0..10usize, 0..40), 1..5), width in 3..40usize) {
            const PIECES: [&str; 10] = ["a", "B", "::", "<", ">", "(", ")", "核", "void ", "4"];
            let names = Vec::from_iter(names.iter().map(|it| String::from_iter(it.iter().map(|&at| PIECES[at]))));
            for short in shorten_names(&Vec::from_iter(names.iter().map(String::as_str)), width) {
                prop_assert!(short.width() <= width, "{}", short);
            }
        }
    }
}
