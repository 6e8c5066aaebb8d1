//! Where NVRTC may be installed.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::files::cache_folder;

/// Where NVIDIA's wheels put it, among a Python installation's packages.
const WHEELS: [&str; 2] = ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"];

/// The entries of `folder` whose names start with `prefix`, in order.
pub fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let all = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut found = Vec::from_iter(
        all.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix)).map(|entry| entry.path()),
    );
    found.sort();
    found
}

/// Where a toolkit, a conda environment or a Python installation keeps it.
fn folders_under(root: &Path) -> Vec<PathBuf> {
    let mut folders = Vec::from(["lib64", "lib"].map(|name| root.join(name)));
    for python in entries(&root.join("lib"), "python3") {
        for packages in ["site-packages", "dist-packages"].map(|name| python.join(name)) {
            folders.extend(WHEELS.map(|wheel| packages.join(wheel)));
        }
    }
    folders
}

/// The folder that holds this code's file. In a Python package, that lies beside NVIDIA's wheels.
fn own_folder() -> Option<PathBuf> {
    // SAFETY: all zeros are a valid `Dl_info`, which `dladdr` only writes.
    let mut found: libc::Dl_info = unsafe { std::mem::zeroed() };
    // SAFETY: any address may be asked about, and the pointer is to a live variable.
    if unsafe { libc::dladdr(own_folder as *const _, &mut found) } == 0 || found.dli_fname.is_null() {
        return None;
    }
    // SAFETY: the name ends in a zero, and lasts for as long as this code is loaded.
    let file = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(found.dli_fname) }.to_bytes()));
    file.parent().filter(|folder| folder.is_absolute()).map(Path::to_owned)
}

/// Where one major version might be, with what the user has chosen before what merely happens to be installed.
pub fn candidates(major: u32) -> Vec<PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&path).filter_map(|bin| Some(bin.parent()?.to_owned()));
    let usual =
        dirs::home_dir().map(|home| home.join(".local")).into_iter().chain(entries("/usr/local".as_ref(), "cuda"));
    // An empty variable must not make us load a library from the current folder.
    let roots = named.map(PathBuf::from).chain(on_path).chain(usual).filter(|root| root.is_absolute());

    let cached = cache_folder().map(|cache| cache.join(format!("nvrtc-{major}")));
    let loaders_path = PathBuf::new();
    let packages = own_folder().filter(|folder| folder.join("__init__.py").exists()).map(|own| own.with_file_name(""));
    let wheels = packages.into_iter().flat_map(|packages| WHEELS.map(|wheel| packages.join(wheel)));
    let folders =
        cached.into_iter().chain(wheels).chain([loaders_path]).chain(roots.flat_map(|root| folders_under(&root)));
    folders.map(|folder| folder.join(format!("libnvrtc.so.{major}"))).collect()
}
