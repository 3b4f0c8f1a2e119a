use crate::double::build;
use rocsys_test_support::{Scratch, cached, need, query};

#[test]
fn counters_follow_the_numbering_of_cuda() {
    let headers = [need!(cached("site-packages/nvidia/cu13/include"))];
    let nvml = need!(build("double/nvml.c", &headers).shared("libnvidia-ml.so.1").compile());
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
