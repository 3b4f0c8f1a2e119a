//! Starts Frida in the Python that the settings choose.

use anyhow::{Context, Result, anyhow};
use rocsys_attach_engine::Frida;
use rocsys_settings::{Settings, table::FRIDA_PYTHON};

pub fn start(settings: &Settings) -> Result<Frida> {
    let Some(chosen) = &settings[FRIDA_PYTHON] else {
        return Frida::search().map_err(|why| {
            anyhow!(
                "probing a live process needs Frida ({why}); run `python3 -m pip install --upgrade \
                 frida`, or set ROCSYS_FRIDA_PYTHON to a Python that has it"
            )
        });
    };
    Frida::start(chosen).with_context(|| {
        let chosen = chosen.display();
        format!(
            "ROCSYS_FRIDA_PYTHON must name a Python that has Frida; \
             run `{chosen} -m pip install --upgrade frida`"
        )
    })
}
