//! Lists the files in the folders of `web/`, for `http::pages` to embed.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=web");
    let variable = |name| env::var(name).map_err(io::Error::other);
    let mut rows = Vec::new();
    for folder in visible(&Path::new(&variable("CARGO_MANIFEST_DIR")?).join("web"))? {
        for file in visible(&folder.path())? {
            let (folder, name, path) = (folder.file_name(), file.file_name(), file.path());
            rows.push(format!("({folder:?}, {name:?}, include_str!({path:?}))"));
        }
    }
    rows.sort();
    fs::write(Path::new(&variable("OUT_DIR")?).join("web.rs"), format!("&[{}]", rows.join(",")))
}

/// Editors and file managers leave hidden files about.
fn visible(folder: &Path) -> io::Result<Vec<fs::DirEntry>> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    Ok(entries)
}
