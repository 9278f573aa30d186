//! Finds the adapters that can run compute shaders.

use std::sync::OnceLock;

use wgpu::{Adapter, Backends, DeviceType, DownlevelFlags};

use super::{Result, process};

/// The usable adapters, best first. The first call loads the drivers.
pub fn adapters() -> Result<&'static [Adapter]> {
    static ADAPTERS: OnceLock<Vec<Adapter>> = OnceLock::new();
    process::claim()?;
    process::catch_panic(|| Ok(ADAPTERS.get_or_init(discover).as_slice()))
}

/// Whether [`adapters`] turns to OpenGL. This loads the other drivers alone.
pub fn needs_opengl() -> Result<bool> {
    process::claim()?;
    process::catch_panic(|| Ok(lacks_hardware(primary())))
}

fn primary() -> &'static [Adapter] {
    static PRIMARY: OnceLock<Vec<Adapter>> = OnceLock::new();
    PRIMARY.get_or_init(|| enumerate(Backends::PRIMARY))
}

fn lacks_hardware(found: &[Adapter]) -> bool {
    found.iter().all(|it| kind(it) == DeviceType::Cpu)
}

fn discover() -> Vec<Adapter> {
    let mut found = primary().to_vec();
    // OpenGL is slow to load and mostly repeats the same cards, so it is a last resort.
    if lacks_hardware(&found) {
        found.extend(enumerate(Backends::GL));
    }
    found.sort_by_key(|adapter| match kind(adapter) {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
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
    found
}

fn kind(adapter: &Adapter) -> DeviceType {
    adapter.get_info().device_type
}
