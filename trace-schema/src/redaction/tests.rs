use super::*;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

/// The words are separated by `|`, and `Cargo.toml` is a file that exists.
fn redacted(line: &str) -> String {
    let words: Vec<String> = line.split('|').map(String::from).collect();
    command(&words, Path::new(env!("CARGO_MANIFEST_DIR"))).join("|").replace(LEFT_OUT, "?")
}

#[test]
fn options_numbers_and_existing_files_stay() {
    for line in [
        "./app|--max-tokens|9|--lr=1e-4|-np|4|-j8|-nsteps|100|--|-|",
        "app|Cargo.toml|--input=Cargo.toml|-Isrc|/|model.size=64x64|0,2-5|8G|-3.5",
        "app|--no-auth|--batch|8|--key|Cargo.toml",
    ] {
        assert_eq!(redacted(line), line);
    }
}

#[test]
fn every_other_argument_goes() {
    for (line, expected) in [
        ("app|hunter|absent.txt|--name=hunter|A=hunter", "app|?|?|--name=?|A=?"),
        (
            "app|-phunter|Cargo.toml|-xhunter|-u|me:hunter|-pab=cd",
            "app|-p?|Cargo.toml|-x?|-u|?|-p?",
        ),
        ("app|--password|123456|--pin=1234|--token|-ab", "app|--password|?|--pin=?|--token|?"),
        ("app|4111111111111111|aHVudGVy=|--HUNTER|-Ddb.pass=x", "app|?|?|?|-Ddb.pass=?"),
        ("sh|-c|curl -H 'X-Api-Key: hunter'|https://h/x?a=1", "sh|-c|?|?"),
        ("worker: --password hunter", "worker ?"),
    ] {
        assert_eq!(redacted(line), expected);
    }
}

#[test]
fn variables_are_chosen_by_name_and_still_filtered() {
    let kept = [
        ("OMP_PLACES", "{0:4},{4:4}"),
        ("KMP_AFFINITY", "granularity=fine,compact,1,0"),
        ("PYTORCH_HIP_ALLOC_CONF", "expandable_segments:True"),
        ("XLA_FLAGS", "--xla_gpu_autotune_level=0 --xla_cpu_enable_fast_math=true"),
        ("CUDA_VISIBLE_DEVICES", "GPU-8932f937-d72c-4106-c12f-20bd9faed9f6"),
        ("SLURM_JOB_NODELIST", "node[01-16]"),
        ("LD_LIBRARY_PATH", "/opt/rocm-6.3.3/lib:/usr/lib"),
        ("NCCL_IB_HCA", "^mlx5_0:1"),
    ];
    let hidden = [
        ("SLURM_JWT", "hunter"),
        ("NVIDIA_API_KEY", "hunter"),
        ("HIP_DB_PW", "hunter"),
        ("SLURM_EXPORT_ENV", "ALL,DB=hunter"),
        ("OMPI_ARGV", "hunter"),
        ("SLURM_JOB_NAME", "login with hunter"),
        ("NCCL_HOOK", "https://hooks.example/T0/hunter"),
        ("CUDA_CFG", r#"{"a":"hunter"}"#),
        ("OMP_DB", "Server=db;Pwd=hunter"),
        ("ROCSYS_X", "me:hunter@db"),
        ("PMIX_X", "0123456789abcdef0123"),
    ];
    let all = kept.iter().chain(&hidden).chain(&[("HOME", "/root"), ("BW", "hunter")]);
    let environment = all.map(|&(name, value)| (name.into(), value.into())).collect();
    let mut origin = Origin { environment, ..Origin::default() };
    redact_origin(&mut origin);
    let expected = kept.into_iter().chain(hidden.map(|(name, _)| (name, LEFT_OUT)));
    assert_eq!(origin.environment, expected.map(|(a, b)| (a.into(), b.into())).collect());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_secret_never_survives_what_surrounds_it(
        before in vec(0..8usize, 0..5),
        after in vec(0..8usize, 0..5),
    ) {
        const PIECES: [&str; 8] = ["-", "p", "=", ":", " ", "/", "é", "1"];
        let [before, after] = [before, after].map(|it| String::from_iter(it.iter().map(|&at| PIECES[at])));
        let word = format!("{before}s3cr3tV4lu3s3cr3tV4lu3{after}");
        let line = redacted(&format!("app|{word}|1"));
        prop_assert!(!line.contains("V4lu3"), "{}", line);
        prop_assert_eq!(variable("OMP_X", &word), LEFT_OUT);
    }
}
