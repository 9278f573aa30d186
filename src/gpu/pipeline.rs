//! Compiles and dispatches compute shaders.
//!
//! A shader's entry point is `main`. Binding 0 is a uniform block of parameters, and storage
//! buffers follow it.

use wgpu::{BufferBindingType, BufferUsages};

use super::memory::create_buffer;
use super::{Buffer, Device, Interrupted, Result, lock};

/// The smallest uniform binding that any adapter offers.
const PARAMETER_BYTES: u64 = 16 << 10;

pub struct Pipeline {
    /// `None` only while being dropped.
    compiled: Option<(wgpu::ComputePipeline, wgpu::BindGroupLayout)>,
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        super::process::release(self.compiled.take(), drop);
    }
}

/// The bytes of a buffer that one binding shows.
pub struct Window<'a> {
    pub buffer: &'a Buffer,
    pub offset: u64,
    pub size: wgpu::BufferSize,
}

pub(super) fn parameter_buffer(device: &wgpu::Device) -> wgpu::Buffer {
    let usage = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
    create_buffer(device, PARAMETER_BYTES, usage)
}

impl Device {
    /// Compiles WGSL whose loops all end. `writable` has an entry for each storage binding.
    pub fn compile(&self, source: &str, writable: &[bool]) -> Result<Pipeline> {
        self.guarded(|| {
            let bindings = self.binding_layout(writable);
            let layout = wgpu::PipelineLayoutDescriptor {
                bind_group_layouts: &[Some(&bindings)],
                ..Default::default()
            };
            let pipeline = wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&self.raw.create_pipeline_layout(&layout)),
                module: &self.shader_module(source),
                entry_point: Some("main"),
                compilation_options: Default::default(),
                cache: None,
            };
            let compiled = Some((self.raw.create_compute_pipeline(&pipeline), bindings));
            Ok(Pipeline { compiled })
        })
    }

    /// Compiles without wgpu's counter in every loop, which keeps drivers from unrolling them.
    #[allow(unsafe_code)]
    fn shader_module(&self, source: &str) -> wgpu::ShaderModule {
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
        unsafe { self.raw.create_shader_module_trusted(descriptor, checks) }
    }

    fn binding_layout(&self, writable: &[bool]) -> wgpu::BindGroupLayout {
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
        self.raw
            .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
                label: None,
                entries: &entries,
            })
    }

    /// Queues at least `workgroups` workgroups, in rows if one dimension cannot hold them.
    pub fn dispatch(
        &self,
        pipeline: &Pipeline,
        parameters: &[u8],
        windows: &[Window],
        workgroups: u32,
        interrupted: Interrupted,
    ) -> Result<()> {
        let rows = workgroups.div_ceil(self.limits.max_compute_workgroups_per_dimension);
        let columns = workgroups.div_ceil(rows.max(1));
        self.paced(interrupted, || {
            let (compiled, layout) = pipeline.compiled.as_ref().expect("present until the drop");
            let uniform = lock(&self.parameters);
            let storage = windows.iter().map(|window| wgpu::BufferBinding {
                buffer: window.buffer.raw(),
                offset: window.offset,
                size: Some(window.size),
            });
            let entries: Vec<_> = std::iter::once(uniform.as_entire_buffer_binding())
                .chain(storage)
                .zip(0..)
                .map(|(buffer, binding)| wgpu::BindGroupEntry {
                    binding,
                    resource: wgpu::BindingResource::Buffer(buffer),
                })
                .collect();
            let bindings = self.raw.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout,
                entries: &entries,
            });
            self.queue.write_buffer(&uniform, 0, parameters);
            self.submit(|commands| {
                let mut pass = commands.begin_compute_pass(&Default::default());
                pass.set_pipeline(compiled);
                pass.set_bind_group(0, &bindings, &[]);
                pass.dispatch_workgroups(columns, rows, 1);
            })?;
            Ok(())
        })
    }
}
