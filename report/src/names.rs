//! Fits the names of kernels and functions into a column, so that they can still be told apart.

use crate::text::{end_fitting, shorten, truncate};
use std::{collections::BTreeMap, ops::Range};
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
                let head = fit(&plain[index], width * 3 / 5);
                let head = head.trim_end_matches('.');
                let part = truncate(&source(index)[from..], width.saturating_sub(head.width() + 3));
                short[index] = shorten(&format!("{head}...{part}"), width).into();
            }
        }
    }
    short
}

/// A C++ name without its return type, namespaces, parameters and lambdas. Others stay.
fn simplify(name: &str) -> String {
    // A parallel region has its place after its function, as in `solve(int) (heat.cpp:41)`.
    if let Some((function, place)) = name.rsplit_once(" (")
        && (function.ends_with(')') || function.ends_with(") const"))
        && place.find(')').is_some_and(|at| at + 1 == place.len())
    {
        return format!("{} ({place}", simplify_function(function));
    }
    simplify_function(name)
}

fn simplify_function(name: &str) -> String {
    let takes_pointers = name.split_once('(').is_some_and(|(function, parameters)| {
        function.chars().all(is_word_character)
            && !function.is_empty()
            && parameters.contains(['*', '&'])
    });
    let is_cpp = name.contains("::") || name.starts_with("void ") || takes_pointers;
    if !is_cpp || !name.contains(['<', '(']) {
        return name.to_owned();
    }
    let name = name.strip_prefix("void ").unwrap_or(name).replace("(anonymous namespace)::", "");
    let name = name.replace(") const", ")");
    let (mut plain, mut depth) = (String::new(), 0usize);
    for character in name.chars() {
        match character {
            '(' | '{' => depth += 1,
            ')' | '}' => depth = depth.saturating_sub(1),
            _ if depth == 0 => plain.push(character),
            _ => {}
        }
    }
    let plain = plain.replace("::operator", "");
    let mut parts = plain.split("::").filter(|part| !part.is_empty());
    let mut result = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        if part.starts_with(is_word_character) {
            let scope = result.trim_end_matches(is_word_character).len();
            // The class of the function itself says much, as in `Gemm::run`, and is kept.
            let is_class =
                result[scope..].starts_with(char::is_uppercase) && &result[scope..] != "Impl";
            match is_class && !result.contains('<') {
                true => result = format!("{}::", &result[scope..]),
                false if result.contains('<') => result.truncate(scope),
                false => result.clear(),
            }
        }
        result += part;
    }
    result
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Keeps the name of a template and its [`subject`].
fn fit(name: &str, width: usize) -> String {
    let template = name.find('<').filter(|_| name.width() > width);
    let Some((open, subject)) = template.and_then(|open| Some((open, subject(name, open)?))) else {
        return shorten(name, width).into();
    };
    if name[..subject.end].width() + 3 <= width {
        return truncate(name, width).into();
    }
    let head = &name[..=open];
    let subject = shorten(&name[subject], width.saturating_sub(3 + head.width().min(width / 4)));
    let head = &head[..end_fitting(head, width.saturating_sub(3 + subject.width()))];
    shorten(&format!("{head}...{subject}"), width).into()
}

/// What a generic kernel does is its first argument that is no plain type, or the same within that,
/// as `MulFunctor` is in `elementwise<4, BinaryFunctor<float, MulFunctor<float>>, array<char*, 3>>`.
fn subject(name: &str, open: usize) -> Option<Range<usize>> {
    #[rustfmt::skip]
    const PLAIN: &[&str] = &[
        "void", "bool", "true", "false", "const", "signed", "unsigned", "char", "short", "int", "long",
        "float", "double", "complex", "Half", "__half", "BFloat16", "__nv_bfloat16", "hip_bfloat16",
        "bfloat16_t", "half_t", "__hip_bfloat16", "array", "Array", "tuple", "TensorListMetadata", "HIP", "Cuda",
    ];
    let (mut found, mut found_depth, mut depth, mut start) = (None, 0, 0, open);
    for (at, separator) in name.match_indices(|it| !is_word_character(it)).filter(|it| it.0 >= open)
    {
        let word = &name[start..at];
        if word.starts_with(|it: char| !it.is_numeric()) && !PLAIN.contains(&word) {
            (found, found_depth) = (Some(start..at), depth);
        }
        depth += i32::from(separator == "<") - i32::from(separator == ">");
        if found.is_some() && depth <= found_depth {
            break;
        }
        start = at + separator.len();
    }
    found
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
        assert_eq!(short(40), "unrolled_eleme...direct_copy_kernel_cuda");
        for (name, subject) in [
            (
                "void at::vectorized_kernel<4, at::Binary<float, float, at::MulFunctor<float> >, int>()",
                "MulFunctor",
            ),
            (
                "void at::elementwise_kernel<128, 2, at::kernel_impl_nocast<at::direct_copy(int)> >()",
                "direct_copy",
            ),
            (
                "void Kokkos::Impl::launch_constant<Kokkos::Impl::ParallelFor<md::PairLJ<Kokkos::HIP> > >()",
                "PairLJ",
            ),
        ] {
            assert!(shorten_names(&[name], 30)[0].contains(subject), "{name}");
        }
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

    #[test]
    fn a_function_loses_its_parameters_and_keeps_its_place() {
        for (name, short) in [
            (
                "md::Verlet::step(md::Work const&, float (*) [3]) const (+0x121)",
                "Verlet::step (+0x121)",
            ),
            ("spread(pme_t const*, grids_t const*, bool) (pme.cpp:41)", "spread (pme.cpp:41)"),
            ("md::Verlet::step(md::Work const&, int) const #2", "Verlet::step #2"),
            ("gather(pme_t const*, float const*, void (int))", "gather"),
        ] {
            assert_eq!(shorten_names(&[name], 30), [short]);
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
