//! A small disk for the store, which can be filled.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::fs::{FallocateFlags, fallocate, statvfs};

pub struct Disk {
    path: PathBuf,
    /// Unmounts when its input closes, however this process ends.
    unmount_process: Option<Child>,
}

impl Disk {
    /// Mounts a tmpfs in `dir`, or creates a plain directory if mounting is not permitted.
    pub fn mount(dir: &Path, megabytes: u32) -> Self {
        let path = dir.join("disk");
        fs::create_dir(&path).expect("cannot create the mount point");
        let options = format!("size={megabytes}m,mode=755");
        let mount_args = ["-t", "tmpfs", "-o", &options, "tmpfs"];
        let mount = Command::new("mount").args(mount_args).arg(&path).output();
        let unmount_process = mount.is_ok_and(|output| output.status.success()).then(|| {
            let mut unmount_process = Command::new("sh");
            unmount_process.args(["-c", "read -r _; umount --lazy \"$0\""]).arg(&path);
            unmount_process.stdin(Stdio::piped()).process_group(0).spawn().expect("cannot run sh")
        });
        Self { path, unmount_process }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn can_be_filled(&self) -> bool {
        self.unmount_process.is_some()
    }

    /// Allocates all free space, until the returned file is dropped.
    pub fn fill(&self) -> File {
        assert!(self.can_be_filled(), "cannot fill a disk that the harness did not mount");
        let mut filler_file =
            tempfile::tempfile_in(&self.path).expect("cannot create the filler file");
        let free_bytes = statvfs(&self.path).map_or(0, |disk| disk.f_bavail * disk.f_bsize);
        // `fallocate` is much faster than writing, but fails entirely during concurrent writes.
        let allocation_bytes = free_bytes.saturating_sub(1 << 20);
        fallocate(&filler_file, FallocateFlags::empty(), 1 << 40, allocation_bytes).ok();
        while filler_file.write_all(&[0; 4096]).is_ok() {}
        filler_file
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.unmount_process.as_mut().map(Child::wait);
    }
}
