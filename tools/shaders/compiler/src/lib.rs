//! What the binaries share. Each takes the paths of WGSL files, and stops at the first error.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

pub fn for_each_file(mut work: impl FnMut(&Path) -> Result<()>) -> ExitCode {
    for path in std::env::args_os().skip(1).map(PathBuf::from) {
        if let Err(error) = work(&path) {
            eprintln!("{}: {error}", path.display());
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

/// The module in a file, if it is valid for a target with these capabilities.
pub fn load(path: &Path, capabilities: Capabilities) -> Result<(naga::Module, ModuleInfo)> {
    let source = std::fs::read_to_string(path)?;
    let module = naga::front::wgsl::parse_str(&source).map_err(|it| it.emit_to_string(&source))?;
    let info = Validator::new(ValidationFlags::all(), capabilities)
        .validate(&module)
        .map_err(|it| it.emit_to_string(&source))?;
    Ok((module, info))
}
