//! The paths and patterns that a jobs file is read from, and detection of changes to them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use batchwarden::{Error, Result};

pub const MAX_FILES: usize = 1_000;

/// Each file of an input, with metadata that changes on every write or replacement.
type InputVersion = Vec<(PathBuf, Option<(u64, u64, i64, i64)>)>;

#[derive(Clone)]
pub enum Input {
    File(PathBuf),
    /// An absolute glob pattern, and its longest literal prefix.
    Pattern {
        pattern: String,
        directory: PathBuf,
    },
}

impl Input {
    /// Parses an entry of `include`, which is relative to `base_directory`.
    pub fn parse(text: &str, base_directory: &Path) -> Result<Self> {
        let Some(wildcard_offset) = text.find(['*', '?', '[']) else {
            return Ok(Self::File(base_directory.join(text)));
        };
        let prefix_length = text[..wildcard_offset].rfind('/').map_or(0, |offset| offset + 1);
        let directory = base_directory.join(&text[..prefix_length]);
        let Some(prefix) = directory.to_str().map(glob::Pattern::escape) else {
            return Err(Error::invalid("the directory of a pattern must have a UTF-8 name"));
        };
        let pattern = format!("{}/{}", prefix.trim_end_matches('/'), &text[prefix_length..]);
        Ok(Self::Pattern { pattern, directory })
    }

    /// Lists the files in order of name. A wildcard matches no hidden file, such as an editor's.
    fn list_files(&self) -> Result<Vec<PathBuf>> {
        let (pattern, directory) = match self {
            Self::File(path) => return Ok(vec![path.clone()]),
            Self::Pattern { pattern, directory } => (pattern, directory),
        };
        // A directory that is missing must not read as one whose jobs were all removed.
        directory.read_dir().map_err(|error| {
            Error::invalid(format!("cannot read {}: {error}", directory.display()))
        })?;
        let matches = glob::glob(pattern)
            .map_err(|error| Error::invalid(format!("the pattern is invalid: {}", error.msg)))?;
        let mut paths = Vec::new();
        for (index, path) in matches.enumerate() {
            if index == MAX_FILES * 10 {
                return Err(Error::invalid(format!("more than {MAX_FILES} files match")));
            }
            let path = path.map_err(|error| Error::invalid(error.to_string()))?;
            let mut names = path.strip_prefix(directory).unwrap_or(&path).iter();
            let is_hidden = names.any(|name| {
                let name = name.to_string_lossy();
                name.starts_with('.') && !pattern.split('/').any(|literal| literal == name)
            });
            if !is_hidden && !path.is_dir() {
                paths.push(path);
            }
        }
        Ok(paths)
    }
}

fn get_version(paths: &Result<Vec<PathBuf>>) -> Option<InputVersion> {
    let get_file_version = |path: &PathBuf| {
        let metadata = path.metadata().ok();
        (
            path.clone(),
            metadata.map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec())),
        )
    };
    Some(paths.as_ref().ok()?.iter().map(get_file_version).collect())
}

/// The version of each input, or `None` for one that cannot be listed.
#[derive(Clone, Default, PartialEq)]
pub struct Versions(Vec<Option<InputVersion>>);

/// The inputs that one load has listed, whether or not it succeeded.
#[derive(Default)]
pub struct Inputs {
    inputs: Vec<Input>,
    /// Taken before the files were read, so that a write during the load is a change.
    pub loaded_versions: Versions,
}

impl Inputs {
    /// Lists the files of `input`, and records their versions.
    pub fn add_input(&mut self, input: Input) -> Result<Vec<PathBuf>> {
        let paths = input.list_files();
        self.loaded_versions.0.push(get_version(&paths));
        self.inputs.push(input);
        paths
    }

    pub fn list_loaded_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.loaded_versions.0.iter().flatten().flatten().map(|(path, _)| path)
    }

    pub fn get_current_versions(&self) -> Versions {
        Versions(self.inputs.iter().map(|input| get_version(&input.list_files())).collect())
    }
}
