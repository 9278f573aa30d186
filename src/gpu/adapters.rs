//! Finds the adapters that can run compute shaders.

use std::sync::OnceLock;

use wgpu::{AdapterInfo, Backend, Backends, DeviceType, DownlevelFlags};

use super::{Handle, Result, process};

#[derive(Clone)]
pub struct Adapter {
    pub(super) raw: Handle<wgpu::Adapter>,
    pub info: AdapterInfo,
}

impl Adapter {
    /// Empty unless Vulkan reports it: for Direct3D 12, wgpu gives equal cards the same one.
    pub fn pci_address(&self) -> &str {
        match self.info.backend {
            Backend::Vulkan => &self.info.device_pci_bus_id,
            _ => "",
        }
    }
}

/// The usable adapters, best first. The first call loads the drivers.
pub fn adapters() -> Result<&'static [Adapter]> {
    static ADAPTERS: OnceLock<Vec<Adapter>> = OnceLock::new();
    process::enter(false, || Ok(ADAPTERS.get_or_init(discover).as_slice()))
}

/// Whether [`adapters`] turns to OpenGL. This loads the other drivers alone.
pub fn needs_opengl() -> Result<bool> {
    process::enter(false, || Ok(lacks_hardware(primary())))
}

fn primary() -> &'static [Adapter] {
    static PRIMARY: OnceLock<Vec<Adapter>> = OnceLock::new();
    PRIMARY.get_or_init(|| enumerate(Backends::PRIMARY))
}

fn lacks_hardware(found: &[Adapter]) -> bool {
    found
        .iter()
        .all(|it| it.info.device_type == DeviceType::Cpu)
}

fn discover() -> Vec<Adapter> {
    let mut found = primary().to_vec();
    // OpenGL is slow to load and mostly repeats the same cards, so it is a last resort.
    if lacks_hardware(&found) {
        found.extend(enumerate(Backends::GL));
    }
    found.sort_by_cached_key(|adapter| {
        let kind = match adapter.info.device_type {
            DeviceType::DiscreteGpu => 0,
            DeviceType::IntegratedGpu => 1,
            DeviceType::VirtualGpu | DeviceType::Other => 2,
            DeviceType::Cpu => 3,
        };
        // As `nvidia-smi` numbers cards, and alike in every process.
        let address = adapter.pci_address().to_owned();
        (kind, adapter.info.backend as u8, address)
    });
    found
}

fn enumerate(backends: Backends) -> Vec<Adapter> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.flags = wgpu::InstanceFlags::empty();
    descriptor = descriptor.with_env();
    descriptor.backends &= backends;
    let instance = wgpu::Instance::new(descriptor);
    let mut found = pollster::block_on(instance.enumerate_adapters(backends));
    found.retain(|adapter| {
        let abilities = adapter.get_downlevel_capabilities().flags;
        abilities.contains(DownlevelFlags::COMPUTE_SHADERS)
    });
    let held = found.into_iter().map(|raw| Adapter {
        info: raw.get_info(),
        raw: Handle::new(raw),
    });
    held.collect()
}
