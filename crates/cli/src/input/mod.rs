//! Reading manifests and settings from files, folders and standard input.

mod documents;
mod manifest;
pub mod settings;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
pub use documents::is_stdin;
pub use manifest::{Manifest, field, typed};
use serde_saphyr::DuplicateKeyPolicy;
use walkdir::WalkDir;

use crate::output;

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(clap::Args)]
pub struct Files {
    /// Read this file, folder or - for standard input instead of the cluster; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Read the folders within a folder too
    #[arg(short = 'R', long, requires = "paths")]
    recursive: bool,
}

impl Files {
    /// Every object in the files, with Lists unpacked.
    pub fn read(&self) -> Result<Vec<Manifest>> {
        let mut manifests = Vec::new();
        for path in &self.paths {
            let files = if !is_stdin(path) && path.is_dir() { self.files_in(path)? } else { vec![path.clone()] };
            for file in files {
                // Charts often repeat a label, and kubectl takes the last.
                for document in documents::read(&file, DuplicateKeyPolicy::LastWins)? {
                    manifests.push(document.try_into()?);
                }
            }
        }
        // Otherwise a failed `helm template` would pass for a chart with nothing to refuse.
        ensure!(!manifests.is_empty(), "the input of -f holds no objects");
        Ok(manifests)
    }

    fn files_in(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let depth = if self.recursive { usize::MAX } else { 1 };
        let walk = WalkDir::new(folder).min_depth(1).max_depth(depth).sort_by_file_name().into_iter();
        let mut files = Vec::new();
        // Hidden entries belong to Git, editors and macOS.
        for entry in walk.filter_entry(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
            let entry = entry.with_context(|| folder.display().to_string())?;
            let extension = entry.path().extension().unwrap_or_default();
            if entry.file_type().is_dir() {
                if !self.recursive {
                    output::warning(&format!("{} is a folder: pass -R to read it too", entry.path().display()));
                }
            } else if EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) {
                files.push(entry.into_path());
            }
        }
        Ok(files)
    }
}
