//! The device layer as Python classes, for `nonan.gpu` alone. Every call releases the GIL.

use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;

use crate::gpu::{self, Error, Fault};

pyo3::import_exception!(nonan.gpu, GpuError);

/// Whether a signal handler raises, as Ctrl-C's does. The exception stays set on this thread.
fn is_interrupted() -> bool {
    let raises = |py: Python<'_>| py.check_signals().map_err(|it| it.restore(py)).is_err();
    Python::try_attach(raises) == Some(true)
}

/// Runs `call` without the GIL. If a wait in it was interrupted, that exception is the error.
fn detached<T: Send>(py: Python<'_>, call: impl Send + FnOnce() -> gpu::Result<T>) -> PyResult<T> {
    py.detach(call).map_err(|error| {
        PyErr::take(py).unwrap_or_else(|| match error {
            Error::OutOfMemory | Error::TooLarge { .. } => {
                PyMemoryError::new_err(error.to_string())
            }
            _ => GpuError::new_err(error.to_string()),
        })
    })
}

/// Python's own `atexit` is too early: other handlers and daemon threads may submit work after it.
#[allow(unsafe_code)]
fn shut_down_at_exit(_attached: Python<'_>) {
    extern "C" fn shut_down() {
        gpu::shut_down();
    }
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        // SAFETY: the thread is attached. The callback uses no Python API and catches panics, and
        // extension modules are never unloaded.
        unsafe { pyo3::ffi::Py_AtExit(Some(shut_down)) };
    });
}

/// Any use of the GPU starts here.
#[pyfunction]
pub fn gpu_needs_opengl(py: Python<'_>) -> PyResult<bool> {
    shut_down_at_exit(py);
    detached(py, gpu::needs_opengl)
}

/// The fields of `nonan.gpu.Adapter`.
type AdapterFields = (&'static str, &'static str, bool, bool, &'static str);

/// Best first.
#[pyfunction]
pub fn gpu_adapters(py: Python<'_>) -> PyResult<Vec<AdapterFields>> {
    let describe = |adapter: &'static gpu::Adapter| {
        let info = &adapter.info;
        (
            info.name.as_str(),
            info.backend.to_str(),
            info.device_type == wgpu::DeviceType::Cpu,
            info.device_type == wgpu::DeviceType::DiscreteGpu,
            adapter.pci_address(),
        )
    };
    detached(py, || Ok(gpu::adapters()?.iter().map(describe).collect()))
}

#[pyclass(frozen, module = "nonan._nonan")]
pub struct GpuBuffer(gpu::Buffer, AtomicU64);

#[pymethods]
impl GpuBuffer {
    /// How many times an op has written over its contents.
    #[getter]
    fn overwrites(&self) -> u64 {
        self.1.load(Relaxed)
    }

    fn note_overwrite(&self) {
        self.1.fetch_add(1, Relaxed);
    }
}

#[pyclass(frozen, module = "nonan._nonan")]
pub struct GpuPipeline(gpu::Pipeline);

#[pyclass(frozen, module = "nonan._nonan")]
pub struct GpuDevice(&'static gpu::Device);

#[pymethods]
impl GpuDevice {
    #[new]
    fn new(py: Python<'_>, adapter: usize) -> PyResult<Self> {
        detached(py, || gpu::Device::open(adapter, is_interrupted)).map(Self)
    }

    /// The largest binding in bytes, the alignment of its offset, and how many a shader may have.
    fn binding_limits(&self) -> (u64, u32, u32) {
        let limits = &self.0.limits;
        let shared_with_uniforms = limits.max_buffers_and_acceleration_structures_per_shader_stage;
        (
            limits.max_storage_buffer_binding_size,
            limits.min_storage_buffer_offset_alignment,
            (limits.max_storage_buffers_per_shader_stage).min(shared_with_uniforms - 1),
        )
    }

    /// The most work that one dispatch may be given.
    fn max_cost(&self) -> u64 {
        self.0.max_cost
    }

    /// How many batches have gone to the driver.
    fn submissions(&self, py: Python<'_>) -> PyResult<u64> {
        detached(py, || self.0.submissions())
    }

    /// The freed memory that is kept for reuse.
    fn pooled_bytes(&self, py: Python<'_>) -> PyResult<u64> {
        detached(py, || self.0.pooled_bytes())
    }

    /// The optional features that shaders may use, by wgpu's names.
    fn features(&self) -> Vec<&'static str> {
        self.0.features.iter_names().map(|it| it.0).collect()
    }

    fn allocate(&self, py: Python<'_>, bytes: u64) -> PyResult<GpuBuffer> {
        let buffer = detached(py, || self.0.allocate(bytes))?;
        Ok(GpuBuffer(buffer, AtomicU64::new(0)))
    }

    fn upload(
        &self,
        py: Python<'_>,
        target: &GpuBuffer,
        data: PyReadonlyArray1<u8>,
    ) -> PyResult<()> {
        let data = data.as_slice()?;
        detached(py, || self.0.upload(&target.0, data))
    }

    fn download(
        &self,
        py: Python<'_>,
        source: &GpuBuffer,
        offset: u64,
        mut data: PyReadwriteArray1<u8>,
    ) -> PyResult<()> {
        let data = data.as_slice_mut()?;
        detached(py, || self.0.download(&source.0, offset, data))
    }

    fn copy(
        &self,
        py: Python<'_>,
        source: &GpuBuffer,
        target: &GpuBuffer,
        bytes: usize,
    ) -> PyResult<()> {
        detached(py, || self.0.copy(&source.0, &target.0, bytes))
    }

    fn compile(&self, py: Python<'_>, source: &str, writable: Vec<bool>) -> PyResult<GpuPipeline> {
        detached(py, || self.0.compile(source, &writable)).map(GpuPipeline)
    }

    /// `extents` has the offset and size in bytes of the window on each of `buffers`.
    #[allow(clippy::too_many_arguments)]
    fn dispatch(
        &self,
        py: Python<'_>,
        pipeline: &GpuPipeline,
        parameters: &[u8],
        buffers: Vec<Bound<'_, GpuBuffer>>,
        extents: Vec<(u64, wgpu::BufferSize)>,
        workgroups: u32,
        cost: u64,
    ) -> PyResult<()> {
        let storage = std::iter::zip(&buffers, extents)
            .map(|(buffer, (offset, size))| buffer.get().0.region(offset, size.get()))
            .collect();
        detached(py, || {
            (self.0).dispatch(&pipeline.0, parameters, storage, workgroups, cost)
        })
    }

    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || self.0.synchronize())
    }

    /// For tests: silently leaves `part` out of the next batch.
    fn drop_next(&self, py: Python<'_>, part: &str) -> PyResult<()> {
        let fault = match part {
            "batch" => Fault::Batch,
            "copies" => Fault::Copies,
            "payloads" => Fault::Payloads,
            _ => return Err(PyValueError::new_err(format!("a batch has no {part:?}"))),
        };
        detached(py, || self.0.inject(fault))
    }

    fn destroy(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || self.0.destroy())
    }
}
