//! The text of a jobs file and of the files that it includes.
//!
//! Each file has its own range of offsets, so a span identifies both the file and the position in it.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use batchwarden::{Error, Result};
use serde::Deserialize;
use serde::de::IntoDeserializer;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::diagnostic::Diagnostic;
use super::inputs::{Input, Inputs, MAX_FILES};
use super::value::{List, Value};
use crate::toml_file;

const MAX_TOTAL_BYTES: usize = 64 << 20;
const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_INCLUDE_ENTRIES: usize = 1_000;

pub struct SourceFile {
    pub path: PathBuf,
    /// The absolute directory, against which the file's relative paths are resolved.
    pub directory: PathBuf,
    pub text: String,
    /// The offset of the file's first byte.
    pub base_offset: usize,
    /// The index of the file that includes this one.
    parent: Option<usize>,
    line_ends: OnceCell<Vec<usize>>,
}

impl SourceFile {
    /// Parses the text. The spans in the result start at `base_offset`.
    pub fn parse_table(&self) -> Result<DeTable<'_>, Diagnostic> {
        let root = DeTable::parse(&self.text)
            .map_err(|error| Diagnostic::from(error).shift_span(self.base_offset))?;
        Ok(match self.base_offset {
            0 => root.into_inner(),
            distance => shift_table(root.into_inner(), distance),
        })
    }
}

fn shift_span<T>(spanned: Spanned<T>, distance: usize) -> Spanned<T> {
    let span = spanned.span();
    Spanned::new(span.start + distance..span.end + distance, spanned.into_inner())
}

fn shift_table(table: DeTable<'_>, distance: usize) -> DeTable<'_> {
    let entries = table.into_iter();
    entries.map(|(key, value)| (shift_span(key, distance), shift_value(value, distance))).collect()
}

fn shift_value(value: Spanned<DeValue<'_>>, distance: usize) -> Spanned<DeValue<'_>> {
    let span = value.span();
    let shifted = match value.into_inner() {
        DeValue::Table(table) => DeValue::Table(shift_table(table, distance)),
        DeValue::Array(items) => {
            DeValue::Array(items.into_iter().map(|item| shift_value(item, distance)).collect())
        }
        scalar => scalar,
    };
    shift_span(Spanned::new(span, shifted), distance)
}

#[derive(Default)]
pub struct Sources {
    pub files: Vec<SourceFile>,
    /// The index of each file, by canonical path.
    indexes: HashMap<PathBuf, usize>,
    include_count: usize,
}

impl Sources {
    /// Reads the file `path`, or each `*.toml` of the directory `path`, and all that they include.
    pub fn load(path: &Path, inputs: &mut Inputs) -> Result<Self> {
        let input = match path.is_dir() {
            true => Input::parse("*.toml", &std::path::absolute(path)?)?,
            false => Input::File(path.to_owned()),
        };
        let (mut sources, is_directory) = (Self::default(), path.is_dir());
        for path in inputs.add_input(input)? {
            if is_directory {
                require_regular_file(&path)?;
            }
            // An earlier file of the directory may have included it.
            if !sources.indexes.contains_key(&get_identity(&path)) {
                let index = sources.read_file(path, None)?;
                sources.load_includes(index, inputs).map_err(|error| error.into_error(&sources))?;
            }
        }
        Ok(sources)
    }

    fn read_file(&mut self, path: PathBuf, parent: Option<usize>) -> Result<usize> {
        let text = toml_file::read(&path)
            .map_err(|error| Error::invalid(format!("cannot read {}: {error}", path.display())))?;
        self.add_text(path, text, parent)
    }

    /// Adds a file, and returns its index.
    pub fn add_text(
        &mut self,
        path: PathBuf,
        text: String,
        parent: Option<usize>,
    ) -> Result<usize> {
        let base_offset =
            self.files.last().map_or(0, |last| last.base_offset + last.text.len() + 1);
        if self.files.len() == MAX_FILES || base_offset + text.len() > MAX_TOTAL_BYTES {
            return Err(Error::invalid(format!(
                "with {}, there are more than {MAX_FILES} files or {} MiB",
                path.display(),
                MAX_TOTAL_BYTES >> 20
            )));
        }
        let directory = std::path::absolute(&path)?.parent().map_or_default(Path::to_owned);
        self.indexes.insert(get_identity(&path), self.files.len());
        let line_ends = OnceCell::new();
        self.files.push(SourceFile { path, directory, text, base_offset, parent, line_ends });
        Ok(self.files.len() - 1)
    }

    fn load_includes(&mut self, index: usize, inputs: &mut Inputs) -> Result<(), Diagnostic> {
        for entry in self.parse_includes(index)? {
            let locate_error = |error: Error| entry.build_diagnostic(error);
            self.include_count += 1;
            if self.include_count > MAX_INCLUDE_ENTRIES {
                let message =
                    format!("`include` has more than {MAX_INCLUDE_ENTRIES} entries in all");
                return Err(entry.build_diagnostic(message));
            }
            let input = entry.parse(|text| Input::parse(text, &self.files[index].directory))?;
            let is_pattern = matches!(input, Input::Pattern { .. });
            for path in inputs.add_input(input).map_err(locate_error)? {
                let included = self.include_file(index, path, is_pattern).map_err(locate_error)?;
                if let Some(included_index) = included {
                    self.load_includes(included_index, inputs)?;
                }
            }
        }
        Ok(())
    }

    fn parse_includes(&self, index: usize) -> Result<Vec<Value>, Diagnostic> {
        let file = &self.files[index];
        // This saves parsing most files twice. A backslash may be an escape in the key.
        if !file.text.contains("include") && !file.text.contains('\\') {
            return Ok(Vec::new());
        }
        let Some(value) = file.parse_table()?.remove("include") else { return Ok(Vec::new()) };
        Ok(List::deserialize(value.into_deserializer())?.items().to_vec())
    }

    /// Makes the file at `parent` include `path`. Returns its index if it was not loaded before.
    fn include_file(
        &mut self,
        parent: usize,
        path: PathBuf,
        is_pattern: bool,
    ) -> Result<Option<usize>> {
        let ancestors: Vec<_> = self.list_ancestors(parent).collect();
        let Some(&index) = self.indexes.get(&get_identity(&path)) else {
            if ancestors.len() > MAX_INCLUDE_DEPTH {
                let message = format!("`include` is nested more than {MAX_INCLUDE_DEPTH} deep");
                return Err(Error::invalid(message));
            }
            require_regular_file(&path)?;
            return self.read_file(path, Some(parent)).map(Some);
        };
        if index == parent && is_pattern {
            return Ok(None);
        }
        if let Some(position) = ancestors.iter().position(|ancestor| *ancestor == index) {
            let cycle = ancestors[..=position].iter().rev().chain([&index]);
            let names: Vec<_> =
                cycle.map(|file| self.files[*file].path.to_string_lossy()).collect();
            return Err(Error::invalid(format!("a cycle in `include`: {}", names.join(" -> "))));
        }
        // A file of the served directory has no parent until another includes it.
        match self.files[index].parent.replace(parent).filter(|other| *other != parent) {
            None => Ok(None),
            Some(other) => Err(Error::invalid(format!(
                "{} is included twice; {} includes it too",
                path.display(),
                self.files[other].path.display()
            ))),
        }
    }

    /// Yields `index`, and then the index of each file that includes it, nearest first.
    pub fn list_ancestors(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |index| self.files[*index].parent)
    }

    pub fn find_index(&self, offset: usize) -> usize {
        self.files.partition_point(|file| file.base_offset <= offset).saturating_sub(1)
    }

    pub fn find_file(&self, offset: usize) -> &SourceFile {
        &self.files[self.find_index(offset)]
    }

    /// Formats `offset` as `PATH:LINE`.
    pub fn format_location(&self, offset: usize) -> String {
        let file = self.find_file(offset);
        let list_line_ends = || file.text.match_indices('\n').map(|(end, _)| end).collect();
        let line_ends = file.line_ends.get_or_init(list_line_ends);
        let line_index = line_ends.partition_point(|end| file.base_offset + end < offset);
        format!("{}:{}", file.path.display(), line_index + 1)
    }
}

fn get_identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// Opening a FIFO would block the reload. A missing file is reported when it is read.
fn require_regular_file(path: &Path) -> Result<()> {
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(Error::invalid(format!(
            "{} is not a regular file; for a directory, write DIRECTORY/*.toml",
            path.display()
        )));
    }
    Ok(())
}
