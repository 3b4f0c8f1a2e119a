//! Chooses the counters that fit one run, and schedules them for a chip.

use std::ffi::{CString, c_char, c_int};

use super::Result;
use super::cupti::{
    AddMetrics, Context, GetAvailability, GetChipName, GetConfig, GetConfigSize, GetPasses, Host,
    HostDeinitialize, HostInitialize, Initialize, cuCtxGetDevice,
};
use super::ffi::text;

/// A GPU, and the counters that are available on it.
pub(super) struct Chip {
    pub device: c_int,
    name: CString,
    availability: Vec<u8>,
}

/// The counters that fit this run, and those that the GPU lacks. The rest are left for another run.
#[derive(Default)]
pub(super) struct Choice {
    pub chosen: Vec<String>,
    /// The chosen counters as this chip names them.
    pub native: Vec<String>,
    pub unavailable: Vec<String>,
}

impl Chip {
    /// # Safety
    /// `context` is the thread's current context.
    pub(super) unsafe fn of(context: Context) -> Result<Self> {
        let mut device = 0;
        // SAFETY: the context is live, the image has the size that CUPTI gave, and the chip's name
        // is a C string.
        unsafe {
            cuCtxGetDevice(&mut device)?;
            Initialize::default().call()?;
            let chip = GetChipName { device: device as usize, ..Default::default() }.call()?.chip;
            let name = CString::new(text(chip)).unwrap_or_default();
            let size = GetAvailability { context, ..Default::default() }.call()?.size;
            let mut availability = vec![0; size];
            let image = availability.as_mut_ptr();
            GetAvailability { context, size, image, ..Default::default() }.call()?;
            Ok(Self { device, name, availability })
        }
    }

    /// Takes each counter that fits one pass together with those taken before it. A second pass
    /// would replay the kernel, which can change what it does and was seen to count no operations.
    pub(super) fn choose(&self, counters: &[String]) -> Result<Choice> {
        let mut choice = Choice::default();
        'counters: for counter in counters {
            // GeForce and RTX chips from Blackwell on have renamed the memory counters.
            for name in [counter.clone(), counter.replace("dram__bytes_", "dram__bytes_op_")] {
                let alone = [name];
                if self.plan(&alone)?.is_none() {
                    continue;
                }
                let together = [&choice.native[..], &alone].concat();
                if self.plan(&together)?.is_some() {
                    choice.chosen.push(counter.clone());
                    choice.native = together;
                }
                continue 'counters;
            }
            choice.unavailable.push(counter.clone());
        }
        Ok(choice)
    }

    /// `None` if the chip lacks one of the counters, or cannot count them all in one pass.
    pub(super) fn plan(&self, counters: &[String]) -> Result<Option<Plan>> {
        let names: Vec<_> = counters.iter().flat_map(|name| CString::new(&**name)).collect();
        let addresses = names.iter().map(|name| name.as_ptr()).collect();
        let (chip, availability) = (self.name.as_ptr(), self.availability.as_ptr());
        // SAFETY: the chip's name and image are CUPTI's own, the plan owns the counters' names, and
        // its image has the size that CUPTI gave.
        unsafe {
            let host = HostInitialize { chip, availability, ..Default::default() }.call()?.host;
            let mut plan = Plan { host, _names: names, addresses, image: Vec::new() };
            // In one call: CUPTI gives the counters of each call passes of their own.
            let (names, count) = plan.names();
            if (AddMetrics { host, names, count, ..Default::default() }).call().is_err() {
                return Ok(None);
            }
            let size = GetConfigSize { host, ..Default::default() }.call()?.size;
            plan.image = vec![0; size];
            let image = plan.image.as_mut_ptr();
            GetConfig { host, size, image, ..Default::default() }.call()?;
            let passes = GetPasses { size, image, ..Default::default() }.call()?.passes;
            Ok((passes == 1).then_some(plan))
        }
    }
}

/// Counters that one chip can read in one pass.
pub(super) struct Plan {
    pub host: Host,
    /// Owns what `addresses` points to.
    _names: Vec<CString>,
    addresses: Vec<*const c_char>,
    pub image: Vec<u8>,
}

// SAFETY: the pointers lead only into the plan's own names, and CUPTI ties no host to a thread.
unsafe impl Send for Plan {}

impl Plan {
    /// The address and length of the list of names.
    pub(super) fn names(&self) -> (*const *const c_char, usize) {
        (self.addresses.as_ptr(), self.addresses.len())
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        // SAFETY: the host object is live, and is not used again.
        let _ = unsafe { HostDeinitialize { host: self.host, ..Default::default() }.call() };
    }
}
