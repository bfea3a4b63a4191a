//! The path that identifies a jobs file across deploys.

use std::borrow::Cow;
use std::path::{Component, Path, PathBuf};

use batchwarden::Result;
use batchwarden::schedule::{ScheduledJob, Scheduler};

/// A jobs file's absolute path. Symlinks are not resolved, also in the working directory, so a
/// deploy that retargets one is a change to the same file.
pub struct Origin {
    /// The path that is read.
    pub path: PathBuf,
    /// The path that the store records. It differs from `path` only if `PWD` was unusable.
    recorded_path: PathBuf,
}

impl Origin {
    pub fn new(input_path: &Path) -> Result<Self> {
        let path = std::path::absolute(input_path)?;
        if input_path.is_absolute() {
            return Ok(Self { recorded_path: path.clone(), path });
        }
        let directory = std::env::current_dir()?;
        let join_path = |directory: PathBuf| std::path::absolute(directory.join(input_path));
        if let Some(logical_directory) = get_logical_directory(&directory) {
            let path = join_path(logical_directory)?;
            return Ok(Self { recorded_path: path.clone(), path });
        }
        let recorded_path = join_path(find_symlinked_path(&directory).unwrap_or(directory))?;
        Ok(Self { path, recorded_path })
    }

    pub fn name(&self) -> Cow<'_, str> {
        self.recorded_path.to_string_lossy()
    }

    /// Takes over the lists that this host has stored under other paths of this file, so that a job
    /// which only they have is retired. An earlier release counts only if it has one of `jobs`, as
    /// its directory could otherwise be another application's.
    pub async fn merge_aliases(&self, scheduler: &Scheduler, jobs: &[ScheduledJob]) -> Result<()> {
        let Ok(resolved_path) = self.path.canonicalize() else { return Ok(()) };
        for (origin, job_names) in scheduler.list_stored_origins().await? {
            let other_path = Path::new(&origin);
            let is_same_file = other_path.is_absolute()
                && other_path.canonicalize().is_ok_and(|path| path == resolved_path);
            if is_same_file
                || self.is_in_sibling_release(other_path)
                    && jobs.iter().any(|job| job_names.contains(&job.name))
            {
                scheduler.rename_origin(&origin, &self.name()).await?;
            }
        }
        Ok(())
    }

    /// Whether this path would resolve to `other_path` if a symlink in it had a sibling target.
    fn is_in_sibling_release(&self, other_path: &Path) -> bool {
        let matches_symlink = |symlink: &Path| {
            let target = symlink.canonicalize().ok()?;
            let mut components = other_path.strip_prefix(target.parent()?).ok()?.components();
            components.next()?;
            Some(components.as_path() == self.recorded_path.strip_prefix(symlink).ok()?)
        };
        let mut symlinks = self.recorded_path.ancestors().skip(1).filter(|path| path.is_symlink());
        symlinks.any(|symlink| matches_symlink(symlink) == Some(true))
    }
}

/// `PWD`, if it is a path of `directory`. A parent process that is not a shell may leave it stale.
fn get_logical_directory(directory: &Path) -> Option<PathBuf> {
    let path = PathBuf::from(std::env::var_os("PWD")?);
    let is_normalized =
        path.is_absolute() && path.components().all(|component| component != Component::ParentDir);
    (is_normalized && path.canonicalize().ok()? == directory).then_some(path)
}

/// A path of `directory` through a release symlink: one beside its target or beside the target's
/// parent. A service manager that changes to such a symlink does not set `PWD`.
fn find_symlinked_path(directory: &Path) -> Option<PathBuf> {
    directory.ancestors().find_map(|target| {
        let parents = target.ancestors().skip(1).take(2);
        let entries = parents.filter_map(|parent| parent.read_dir().ok()).flatten().flatten();
        let symlink = entries
            .filter(|entry| entry.file_type().is_ok_and(|file_type| file_type.is_symlink()))
            .map(|entry| entry.path())
            .filter(|path| path.canonicalize().is_ok_and(|resolved| resolved == target))
            .min()?;
        Some(symlink.join(directory.strip_prefix(target).ok()?))
    })
}
