//! Translates each file to Metal's language and to HLSL, and keeps neither.

use std::process::ExitCode;

use naga::back::{hlsl, msl};
use naga::valid::{Capabilities, ModuleInfo};
use naga::{Module, TypeInner};
use shader_compiler::{Result, for_each_file, load};

fn main() -> ExitCode {
    // Of the optional types, wgpu offers only 64-bit integers through either.
    let capabilities = Capabilities::default() | Capabilities::SHADER_INT64;
    for_each_file(|path| {
        let (module, info) = load(path, capabilities)?;
        to_msl(&module, &info)?;
        to_hlsl(&module, &info)
    })
}

fn has_int64(module: &Module) -> bool {
    let scalars = module.types.iter().map(|(_, it)| &it.inner);
    scalars
        .filter_map(TypeInner::scalar)
        .any(|it| it.width == 8)
}

fn to_msl(module: &Module, info: &ModuleInfo) -> Result<()> {
    let options = msl::Options {
        lang_version: if has_int64(module) { (2, 3) } else { (2, 0) },
        force_loop_bounding: false,
        ..Default::default()
    };
    let (_, written) = msl::write_string(module, info, &options, &Default::default())?;
    every_entry_point(written.entry_point_names)
}

/// Without 64-bit integers, for FXC, which stops at shader model 5.1.
fn to_hlsl(module: &Module, info: &ModuleInfo) -> Result<()> {
    use hlsl::ShaderModel::{V5_1, V6_0};
    let options = hlsl::Options {
        shader_model: if has_int64(module) { V6_0 } else { V5_1 },
        force_loop_bounding: false,
        // Direct3D has no `num_workgroups`, so wgpu binds it.
        special_constants_binding: Some(Default::default()),
        ..Default::default()
    };
    let written = hlsl::Writer::new(String::new(), &options, &Default::default())
        .write(module, info, None)?;
    every_entry_point(written.entry_point_names)
}

/// naga leaves out an entry point that it cannot write, and still succeeds.
fn every_entry_point<E: std::error::Error + 'static>(
    names: Vec<std::result::Result<String, E>>,
) -> Result<()> {
    Ok(names.into_iter().try_for_each(|name| name.map(drop))?)
}
