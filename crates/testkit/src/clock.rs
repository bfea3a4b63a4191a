//! A fake wall clock with an adjustable offset, for selected processes.

use std::os::unix::fs::PermissionsExt;
use std::{fs, process::Command, sync::LazyLock};

use tempfile::TempDir;

static LIBRARY: LazyLock<String> = LazyLock::new(|| {
    let output =
        Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output();
    let output = output.expect("faketime was not found: run scripts/test, which installs it");
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
});

/// A libfaketime clock. Monotonic clocks and the system clock are unaffected.
pub struct Clock {
    dir: TempDir,
}

impl Clock {
    /// Creates a clock with an offset of `seconds`.
    pub fn with_offset_seconds(seconds: i64) -> Self {
        let dir = tempfile::tempdir_in("/tmp").expect("cannot create a directory in /tmp");
        // A server reads it as another user.
        fs::set_permissions(&dir, PermissionsExt::from_mode(0o755))
            .expect("cannot set the directory's mode");
        let clock = Self { dir };
        clock.set_offset_seconds(seconds);
        clock
    }

    /// Sets the offset to `seconds`. Running processes observe it within a second.
    pub fn set_offset_seconds(&self, seconds: i64) {
        let temporary_path = self.dir.path().join("offset.tmp");
        fs::write(&temporary_path, format!("{seconds:+}\n"))
            .and_then(|()| fs::rename(&temporary_path, self.dir.path().join("offset")))
            .expect("cannot set the clock");
    }

    /// Returns the offset in seconds.
    pub fn get_offset_seconds(&self) -> i64 {
        let offset = fs::read_to_string(self.dir.path().join("offset")).expect("no offset file");
        offset.trim().parse().expect("the offset file must contain an integer")
    }

    /// Returns the environment variables that make a process use this clock.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        vec![
            ("LD_PRELOAD", LIBRARY.clone()),
            ("FAKETIME_TIMESTAMP_FILE", self.dir.path().join("offset").display().to_string()),
            ("FAKETIME_CACHE_DURATION", "0".to_owned()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".to_owned()),
            ("NO_FAKE_STAT", "1".to_owned()),
        ]
    }

    /// Removes the shared memory that libfaketime leaves when its process is killed.
    pub fn remove_shared_memory(pid: u32) {
        for name in ["faketime_shm", "sem.faketime_sem"] {
            fs::remove_file(format!("/dev/shm/{name}_{pid}")).ok();
        }
    }
}
