use crate::double::{Double, build};
use rocsys_test_support::{Scratch, cached, need, query};
use std::path::PathBuf;

fn nvml() -> Option<PathBuf> {
    let headers = [cached("site-packages/nvidia/cu13/include")?];
    build("double/nvml.c", &headers).shared("libnvidia-ml.so.1").compile()
}

#[test]
fn counters_follow_the_numbering_of_cuda() {
    let nvml = need!(nvml());
    let scratch = Scratch::new();
    let environment = [
        ("LD_LIBRARY_PATH", nvml.parent().unwrap().as_os_str()),
        ("CUDA_VISIBLE_DEVICES", "2,GPU-a0".as_ref()),
        ("ROCSYS_SYSFS_ROOT", scratch.dir().as_os_str()),
    ];
    scratch.traced("sleep").arg("0.5").envs(environment).succeeds();
    let [counters] = need!(query(
        scratch.trace(),
        ["select t.name, cast(max(value) * 10 as int) from counter c \
          join counter_track t on t.id = c.track_id group by 1 order by 1"]
    ));
    let expected = [
        "GPU Current Power [1] (S)|2505",
        "GPU GFX Busy [0] (S)|920",
        "GPU GFX Busy [1] (S)|900",
        "GPU Memory Usage [0] (S)|15000",
        "GPU Memory Usage [1] (S)|15000",
        "GPU Temperature [0] (S)|620",
        "GPU Temperature [1] (S)|600",
        "GPU UMC Busy [0] (S)|320",
        "GPU UMC Busy [1] (S)|300",
    ];
    assert_eq!(counters.lines(), expected);
}

/// The stand-in for CUDA ignores the variable, and so orders the GPUs otherwise than the collector.
#[test]
fn the_programs_own_numbering_wins_over_the_collectors() {
    let (nvml, cuda, scratch) = (need!(nvml()), need!(Double::new(13)), Scratch::new());
    cuda.install_cupti(&scratch, "toolkit/extras/CUPTI/lib64");
    let command = scratch.traced("sh").args(["-c", "\"$0\" everything && sleep 0.5"]);
    command
        .arg(need!(cuda.scenarios().compile()))
        .env("CUDA_HOME", scratch.path("toolkit"))
        .env("LD_LIBRARY_PATH", nvml.parent().unwrap())
        .env("CUDA_VISIBLE_DEVICES", "2,0")
        .env("ROCSYS_SYSFS_ROOT", scratch.dir())
        .succeeds();
    let [busy] = need!(query(
        scratch.trace(),
        ["select distinct cast(value as int) from counter c \
          join counter_track t on t.id = c.track_id where t.name = 'GPU GFX Busy [0] (S)'"]
    ));
    assert_eq!(busy.lines(), ["90"]);
}
