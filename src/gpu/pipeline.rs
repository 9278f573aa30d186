//! Compiles and dispatches compute shaders.
//!
//! A shader's entry point is `main`. Binding 0 is a uniform block of parameters, and storage
//! buffers follow it.

use wgpu::{BufferBinding, BufferBindingType};

use super::batch::{Command, Dispatch, Region};
use super::{Device, Handle, Result};

pub struct Pipeline {
    device: &'static Device,
    /// `None` only while being dropped.
    compiled: Option<Handle<Compiled>>,
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        super::process::release(self.compiled.take(), |it| self.device.dispose(it));
    }
}

#[derive(Clone)]
pub(super) struct Compiled {
    pub pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
}

impl Compiled {
    pub fn bind(
        &self,
        device: &wgpu::Device,
        uniform: &Region,
        storage: &[Region],
    ) -> wgpu::BindGroup {
        let regions = || std::iter::once(uniform).chain(storage);
        let buffers: Vec<_> = regions().map(|region| region.buffer.get()).collect();
        let entries: Vec<_> = regions()
            .zip(&buffers)
            .zip(0..)
            .map(|((region, buffer), binding)| wgpu::BindGroupEntry {
                binding,
                resource: wgpu::BindingResource::Buffer(BufferBinding {
                    buffer,
                    offset: region.offset,
                    size: wgpu::BufferSize::new(region.size),
                }),
            })
            .collect();
        device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &self.layout,
            entries: &entries,
        })
    }
}

pub(super) fn compile(device: &wgpu::Device, source: &str, writable: &[bool]) -> Handle<Compiled> {
    let bindings = binding_layout(device, writable);
    let layout = wgpu::PipelineLayoutDescriptor {
        bind_group_layouts: &[Some(&bindings)],
        ..Default::default()
    };
    let pipeline = wgpu::ComputePipelineDescriptor {
        label: None,
        layout: Some(&device.create_pipeline_layout(&layout)),
        module: &shader_module(device, source),
        entry_point: Some("main"),
        compilation_options: wgpu::PipelineCompilationOptions {
            // The shaders write it before they read it.
            zero_initialize_workgroup_memory: false,
            ..Default::default()
        },
        cache: None,
    };
    Handle::new(Compiled {
        pipeline: device.create_compute_pipeline(&pipeline),
        layout: bindings,
    })
}

/// Compiles without wgpu's counter in every loop, which keeps drivers from unrolling them.
#[allow(unsafe_code)]
fn shader_module(device: &wgpu::Device, source: &str) -> wgpu::ShaderModule {
    let descriptor = wgpu::ShaderModuleDescriptor {
        label: None,
        source: wgpu::ShaderSource::Wgsl(source.into()),
    };
    let checks = wgpu::ShaderRuntimeChecks {
        force_loop_bounding: false,
        ..wgpu::ShaderRuntimeChecks::checked()
    };
    // SAFETY: the one check dropped guards against endless loops. The only shaders are this
    // package's own, where every loop counts to a fixed bound. Bounds checks stay on.
    unsafe { device.create_shader_module_trusted(descriptor, checks) }
}

fn binding_layout(device: &wgpu::Device, writable: &[bool]) -> wgpu::BindGroupLayout {
    let storage = writable
        .iter()
        .map(|&it| BufferBindingType::Storage { read_only: !it });
    let entries: Vec<_> = std::iter::once(BufferBindingType::Uniform)
        .chain(storage)
        .zip(0..)
        .map(|(ty, binding)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty,
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        })
        .collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: None,
        entries: &entries,
    })
}

impl Device {
    /// Compiles WGSL whose loops all end. `writable` has an entry for each storage binding.
    pub fn compile(&'static self, source: &str, writable: &[bool]) -> Result<Pipeline> {
        let compiled = self.guarded(|| Ok(compile(&self.raw.get(), source, writable)))?;
        Ok(Pipeline {
            device: self,
            compiled: Some(compiled),
        })
    }

    /// Queues at least `workgroups` workgroups, in rows if one dimension cannot hold them.
    /// `cost` is their work, in the units of `max_cost`. No region may be empty.
    pub fn dispatch(
        &self,
        pipeline: &Pipeline,
        parameters: &[u8],
        storage: Vec<Region>,
        workgroups: u32,
        cost: u64,
    ) -> Result<()> {
        let rows = workgroups.div_ceil(self.limits.max_compute_workgroups_per_dimension);
        let columns = workgroups.div_ceil(rows.max(1));
        let command = Command::Dispatch(Dispatch {
            compiled: pipeline.compiled.clone().expect("present until the drop"),
            storage,
            grid: [columns, rows],
            cost,
        });
        self.enqueue(command, parameters).map(drop)
    }
}
