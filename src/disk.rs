//! Reads the files that users give to commands and to the simulator.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

/// Room for the features of some 5,000 nodes.
pub const MOST_BYTES: u64 = 512 << 20;

/// `-` is standard input.
pub fn read(path: &Path, most: u64) -> io::Result<String> {
    let file = File::open(if path == "-" { Path::new("/dev/stdin") } else { path })?;
    let mut text = String::new();
    if file.metadata()?.len() <= most
        && file.take(most + 1).read_to_string(&mut text)? as u64 <= most
    {
        return Ok(text);
    }
    Err(io::Error::other(format!("it is over {} MiB", most >> 20)))
}

/// The path itself or, for a folder, the manifests in and below it, by name.
pub fn expand(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    // Editors and mounted ConfigMaps keep second copies under hidden names.
    let is_shown = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let walk = walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name();
    let paths = walk.into_iter().filter_entry(is_shown).map(|it| Ok(it?.into_path()));
    let mut found = paths.collect::<io::Result<Vec<_>>>()?;
    let is_manifest =
        |end: &OsStr| ["yaml", "yml", "json"].iter().any(|it| end.eq_ignore_ascii_case(it));
    found.retain(|it| it.is_file() && it.extension().is_some_and(is_manifest));
    if found.is_empty() {
        return Err(io::Error::other("it holds no .yaml, .yml or .json file"));
    }
    Ok(found)
}
