//! NVIDIA GPUs, through the NVML library that comes with their driver.
#![allow(unsafe_code)]

use super::{
    GpuMetric, MEGABYTE, PollingPlan, Quantity, Source, Subject, Value,
    gpu::{GFX_BUSY, MEMORY_BUSY, MEMORY_USAGE, POWER, TEMPERATURE},
    gpu_numbers::{Part, PolledGpu},
};
use crate::Ids;
use libloading::Library;
use std::{
    env,
    ffi::CStr,
    time::{Duration, Instant},
};

const LIBRARY: &str = "libnvidia-ml.so.1";
/// The driver updates its values no more often than this, and each query takes a lock that CUDA
/// needs too.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

type Handle = usize;

struct Sensor {
    quantity: &'static Quantity,
    metric: GpuMetric,
    read: fn(&Nvml, Handle) -> Option<f64>,
}

static SENSORS: [Sensor; 5] = [
    Sensor {
        quantity: &GFX_BUSY,
        metric: GpuMetric::Busy,
        read: |nvml, gpu| Some(nvml.utilisation(gpu)?[0].into()),
    },
    Sensor {
        quantity: &MEMORY_BUSY,
        metric: GpuMetric::Busy,
        read: |nvml, gpu| Some(nvml.utilisation(gpu)?[1].into()),
    },
    Sensor { quantity: &TEMPERATURE, metric: GpuMetric::Temperature, read: Nvml::temperature },
    Sensor { quantity: &POWER, metric: GpuMetric::Power, read: Nvml::power },
    Sensor { quantity: &MEMORY_USAGE, metric: GpuMetric::MemoryUsage, read: Nvml::memory_used },
];

struct Nvml(Library);

impl Nvml {
    fn load() -> Option<Self> {
        // SAFETY: NVML is designed to be loaded with `dlopen`.
        unsafe { Library::new(LIBRARY) }.ok().map(Self)
    }

    /// # Safety
    /// The function takes at most three integers or pointers, and the arguments are valid for it.
    unsafe fn call(&self, name: &str, [a, b, c]: [usize; 3]) -> Option<()> {
        type Function = unsafe extern "C" fn(usize, usize, usize) -> u32;
        // SAFETY: the arguments are valid for it, and the calling convention lets it ignore extra
        // ones.
        (unsafe { self.0.get::<Function>(name.as_bytes()).ok()?(a, b, c) } == 0).then_some(())
    }

    /// # Safety
    /// The function takes `subject`, and a pointer to a `T` that it fills in.
    unsafe fn get<T>(&self, name: &str, subject: usize, mut result: T) -> Option<T> {
        // SAFETY: it takes these two arguments, and `result` outlives the call.
        unsafe { self.call(name, [subject, &raw mut result as usize, 0]) }.map(|()| result)
    }

    /// Starts NVML, and gives the GPUs with their UUIDs.
    fn start(&self) -> Option<Vec<(Handle, String)>> {
        let mut count = 0u32;
        // SAFETY: as `nvml.h` declares them.
        let gpus = unsafe {
            self.call("nvmlInit_v2", [0; 3])?;
            self.call("nvmlDeviceGetCount_v2", [&raw mut count as usize, 0, 0])?;
            // A GPU that the job may not use has no handle, and CUDA does not count it either.
            (0..count as usize).filter_map(|it| self.get("nvmlDeviceGetHandleByIndex_v2", it, 0))
        };
        Some(gpus.map(|gpu| (gpu, self.text("nvmlDeviceGetUUID", gpu))).collect())
    }

    fn text(&self, name: &'static str, gpu: Handle) -> String {
        let mut text = [0u8; 96];
        // SAFETY: it is called only for functions that take a GPU, a buffer and its length.
        unsafe { self.call(name, [gpu, text.as_mut_ptr() as usize, text.len()]) };
        CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned()
    }

    fn utilisation(&self, gpu: Handle) -> Option<[u32; 2]> {
        // SAFETY: the array has the layout of an `nvmlUtilization_t`.
        unsafe { self.get("nvmlDeviceGetUtilizationRates", gpu, [0; 2]) }
    }

    fn temperature(&self, gpu: Handle) -> Option<f64> {
        const DIE: usize = 0;
        let mut degrees = 0u32;
        // SAFETY: as `nvml.h` declares it.
        unsafe { self.call("nvmlDeviceGetTemperature", [gpu, DIE, &raw mut degrees as usize]) }?;
        Some(degrees.into())
    }

    fn power(&self, gpu: Handle) -> Option<f64> {
        // SAFETY: as `nvml.h` declares it.
        let milliwatts = unsafe { self.get("nvmlDeviceGetPowerUsage", gpu, 0u32) }?;
        Some(f64::from(milliwatts) / 1e3)
    }

    fn memory_used(&self, gpu: Handle) -> Option<f64> {
        const VERSION: u64 = 2 << 24 | 40;
        // SAFETY: the array has the layout of an `nvmlMemory_v2_t`.
        let [.., used] =
            unsafe { self.get("nvmlDeviceGetMemoryInfo_v2", gpu, [VERSION, 0, 0, 0, 0]) }?;
        Some(used as f64 / MEGABYTE)
    }
}

/// Applies `CUDA_VISIBLE_DEVICES`, a list of numbers or starts of UUIDs that ends at a bad entry.
/// CUDA may order the GPUs otherwise, so this holds only until a process describes its own.
fn visible(gpus: &[(Handle, String)], list: Option<&str>) -> Vec<Handle> {
    let Some(list) = list else { return gpus.iter().map(|gpu| gpu.0).collect() };
    let find = |entry: &str| match entry.parse::<usize>() {
        Ok(number) => gpus.get(number),
        Err(_) => gpus.iter().find(|gpu| !entry.is_empty() && gpu.1.starts_with(entry)),
    };
    list.split(',').map(str::trim).map_while(find).map(|gpu| gpu.0).collect()
}

pub(super) struct NvidiaGpus {
    nvml: Nvml,
    wanted: Ids,
    sensors: Vec<&'static Sensor>,
    /// Each with whether it is polled. Found at the first poll, as NVML can take seconds to start.
    gpus: Option<Vec<(Handle, bool)>>,
    found: Vec<PolledGpu>,
    due: Instant,
}

impl NvidiaGpus {
    pub(super) fn find(plan: &PollingPlan) -> Option<Self> {
        let sensors: Vec<_> =
            SENSORS.iter().filter(|sensor| plan.gpu_metrics.contains(&sensor.metric)).collect();
        let nvml = (!sensors.is_empty() && !plan.gpus.is_empty()).then(Nvml::load)??;
        let wanted = plan.gpus.clone();
        Some(Self { nvml, wanted, sensors, gpus: None, found: Vec::new(), due: Instant::now() })
    }

    fn start(&mut self) -> Vec<(Handle, bool)> {
        let gpus = self.nvml.start().unwrap_or_default();
        let visible = visible(&gpus, env::var("CUDA_VISIBLE_DEVICES").ok().as_deref());
        let add = |(handle, uuid): (Handle, String)| {
            let default_index = visible.iter().position(|&it| it == handle).map(|it| it as u32);
            let parts = vec![Part { uuid: Some(uuid.clone()), node: None, default_index }];
            let gpu = PolledGpu { address: uuid, is_partitioned: false, parts };
            let is_polled = gpu.is_chosen_by_default(&self.wanted);
            self.found.push(gpu);
            (handle, is_polled)
        };
        gpus.into_iter().map(add).collect()
    }
}

impl Source for NvidiaGpus {
    fn poll(&mut self, values: &mut Vec<Value>) {
        let Some(gpus) = &self.gpus else {
            // Starting NVML can take seconds, which makes this poll's timestamp stale. So this poll
            // gives no values.
            self.gpus = Some(self.start());
            return;
        };
        if Instant::now() < self.due {
            return;
        }
        self.due = Instant::now() + SHORTEST_INTERVAL;
        for (position, &(gpu, _)) in gpus.iter().enumerate().filter(|(_, gpu)| gpu.1) {
            values.extend(self.sensors.iter().filter_map(|sensor| {
                Some((sensor.quantity, Subject::Gpu(position), (sensor.read)(&self.nvml, gpu)?))
            }));
        }
    }

    fn take_found_gpus(&mut self) -> Vec<PolledGpu> {
        std::mem::take(&mut self.found)
    }

    fn poll_gpu_too(&mut self, position: usize) {
        self.gpus.iter_mut().for_each(|gpus| gpus[position].1 = true);
    }
}

/// The product name of each NVIDIA GPU, with the counters that it offers by their names in rocpd.
/// `None` if NVML is missing or does not start.
pub fn check_nvidia_gpus() -> Option<Vec<(String, Vec<&'static str>)>> {
    let nvml = Nvml::load()?;
    let check = |gpu| {
        let readable = SENSORS.iter().filter(|sensor| (sensor.read)(&nvml, gpu).is_some());
        (nvml.text("nvmlDeviceGetName", gpu), readable.map(|it| it.quantity.name).collect())
    };
    let gpus = visible(&nvml.start()?, env::var("CUDA_VISIBLE_DEVICES").ok().as_deref());
    let gpus = gpus.into_iter().map(check).collect();
    // Never unload the library: once started, it has threads of its own.
    std::mem::forget(nvml);
    Some(gpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_are_numbered_as_cuda_numbers_them() {
        let gpus = || [(10, "GPU-aa".into()), (11, "GPU-b1".into()), (12, "GPU-c2".into())];
        assert_eq!(visible(&gpus(), None), [10, 11, 12]);
        assert_eq!(visible(&gpus(), Some("2, GPU-b,-1,0")), [12, 11]);
        assert_eq!(visible(&gpus(), Some("")), [0; 0]);
    }
}
