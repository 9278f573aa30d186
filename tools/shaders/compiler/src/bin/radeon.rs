//! Compiles each file with the first Vulkan device, and writes the driver's statistics and
//! assembly beside it, with the extension `s`. The device may be RADV's null one, which wgpu
//! cannot open.

use std::ffi::CStr;
use std::fmt::Write;
use std::process::ExitCode;

use ash::khr::pipeline_executable_properties as executables;
use ash::vk;
use naga::back::spv;
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use shader_compiler::{Result, for_each_file, load};

fn main() -> Result<ExitCode> {
    let driver = Driver::open()?;
    Ok(for_each_file(|path| {
        let (module, info) = load(path, spv::supported_capabilities())?;
        let words = spv::write_vec(&module, &info, &options_of_wgpu(), None)?;
        let pipeline = driver.compile(&words, &bindings(&module))?;
        let listing = driver.statistics(pipeline)? + &driver.assembly(pipeline)?;
        Ok(std::fs::write(path.with_extension("s"), listing)?)
    }))
}

/// As for `src/gpu/pipeline.rs`, on a device that checks the bounds of buffers itself.
fn options_of_wgpu() -> spv::Options<'static> {
    spv::Options {
        lang_version: (1, 5),
        flags: spv::WriterFlags::empty(),
        force_loop_bounding: false,
        bounds_check_policies: BoundsCheckPolicies {
            index: BoundsCheckPolicy::Restrict,
            ..Default::default()
        },
        ..Default::default()
    }
}

fn bindings(module: &naga::Module) -> Vec<vk::DescriptorSetLayoutBinding<'static>> {
    let describe = |(_, global): (_, &naga::GlobalVariable)| {
        Some(vk::DescriptorSetLayoutBinding {
            binding: global.binding?.binding,
            descriptor_type: match global.space {
                naga::AddressSpace::Uniform => vk::DescriptorType::UNIFORM_BUFFER,
                _ => vk::DescriptorType::STORAGE_BUFFER,
            },
            descriptor_count: 1,
            stage_flags: vk::ShaderStageFlags::COMPUTE,
            ..Default::default()
        })
    };
    let globals = module.global_variables.iter();
    globals.filter_map(describe).collect()
}

/// Nothing is destroyed before the process ends, so every handle stays valid.
struct Driver {
    device: ash::Device,
    executables: executables::Device,
    _library: ash::Entry,
}

impl Driver {
    fn open() -> Result<Self> {
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
        let instance = vk::InstanceCreateInfo::default().application_info(&application);
        let features = vk::PhysicalDeviceFeatures::default()
            .robust_buffer_access(true)
            .shader_int64(true)
            .shader_float64(true);
        let mut robustness =
            vk::PhysicalDeviceRobustness2FeaturesEXT::default().robust_buffer_access2(true);
        let mut listings = vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR::default()
            .pipeline_executable_info(true);
        let extensions = [executables::NAME, ash::ext::robustness2::NAME].map(CStr::as_ptr);
        let device = vk::DeviceCreateInfo::default()
            .enabled_features(&features)
            .enabled_extension_names(&extensions)
            .push_next(&mut robustness)
            .push_next(&mut listings);
        // SAFETY: the system's Vulkan loader is given descriptions that outlive the calls.
        unsafe {
            let library = ash::Entry::load()?;
            let instance = library.create_instance(&instance, None)?;
            let found = instance.enumerate_physical_devices()?;
            let device =
                instance.create_device(*found.first().ok_or("no device")?, &device, None)?;
            Ok(Self {
                executables: executables::Device::new(&instance, &device),
                device,
                _library: library,
            })
        }
    }

    fn compile(
        &self,
        words: &[u32],
        bindings: &[vk::DescriptorSetLayoutBinding],
    ) -> Result<vk::Pipeline> {
        let set = vk::DescriptorSetLayoutCreateInfo::default().bindings(bindings);
        let module = vk::ShaderModuleCreateInfo::default().code(words);
        let capture = vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR
            | vk::PipelineCreateFlags::CAPTURE_INTERNAL_REPRESENTATIONS_KHR;
        // SAFETY: naga has validated the module, and the layout describes its bindings.
        unsafe {
            let sets = [self.device.create_descriptor_set_layout(&set, None)?];
            let layout = vk::PipelineLayoutCreateInfo::default().set_layouts(&sets);
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(self.device.create_shader_module(&module, None)?)
                .name(c"main");
            let pipeline = vk::ComputePipelineCreateInfo::default()
                .flags(capture)
                .stage(stage)
                .layout(self.device.create_pipeline_layout(&layout, None)?);
            let no_cache = vk::PipelineCache::null();
            let made = (self.device).create_compute_pipelines(no_cache, &[pipeline], None);
            Ok(made.map_err(|(_, error)| error)?[0])
        }
    }

    /// A line of the form `; name: value` for each.
    fn statistics(&self, pipeline: vk::Pipeline) -> Result<String> {
        let executable = vk::PipelineExecutableInfoKHR::default().pipeline(pipeline);
        let mut lines = String::new();
        // SAFETY: the pipeline has captured its statistics, and the format names the union's field.
        unsafe {
            for statistic in (self.executables).get_pipeline_executable_statistics(&executable)? {
                if statistic.format == vk::PipelineExecutableStatisticFormatKHR::UINT64 {
                    let name = statistic.name_as_c_str()?.to_str()?;
                    writeln!(lines, "; {name}: {}", statistic.value.u64)?;
                }
            }
        }
        Ok(lines)
    }

    fn assembly(&self, pipeline: vk::Pipeline) -> Result<String> {
        let executable = vk::PipelineExecutableInfoKHR::default().pipeline(pipeline);
        // SAFETY: the pipeline has captured its representations.
        let mut forms = unsafe {
            (self.executables).get_pipeline_executable_internal_representations(&executable)?
        };
        let form = (forms.iter_mut())
            .find(|it| it.name_as_c_str() == Ok(c"Assembly"))
            .ok_or("the driver gives no assembly")?;
        // That call gave only the sizes. ash has none that fills in the texts.
        let mut text = vec![0u8; form.data_size];
        form.p_data = text.as_mut_ptr().cast();
        let fill = (self.executables.fp()).get_pipeline_executable_internal_representations_khr;
        let mut count = forms.len().try_into()?;
        // SAFETY: `forms` has `count` items, each with no buffer or with one of the size it states.
        unsafe {
            fill(
                self.device.handle(),
                &executable,
                &mut count,
                forms.as_mut_ptr(),
            )
        }
        .result()?;
        Ok(CStr::from_bytes_until_nul(&text)?.to_str()?.to_owned())
    }
}
