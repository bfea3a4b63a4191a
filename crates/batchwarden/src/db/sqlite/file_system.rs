//! Rejecting network file systems: SQLite's shared memory and FIFOs do not work across kernels.

use std::path::Path;

use crate::{Error, ErrorKind, Result};

/// Keyed by the `f_type` of `statfs`.
const NETWORK_FILE_SYSTEMS: &[(u32, &str)] = &[
    (0x6969, "NFS"),
    (0x517b, "SMB"),
    (0xfe53_4d42, "SMB"),
    (0xff53_4d42, "CIFS"),
    (0x00c3_6400, "Ceph"),
    (0x5346_414f, "AFS"),
    (0x6b41_4653, "AFS"),
    (0x0102_1997, "9P"),
    (0x0bd0_0bd0, "Lustre"),
    (0x0116_1970, "GFS2"),
    (0x7461_636f, "OCFS2"),
    (0x4750_4653, "GPFS"),
    (0x1983_0326, "BeeGFS"),
    (0x7375_7245, "Coda"),
    (0x2003_0528, "OrangeFS"),
    (0xaad7_aaea, "PanFS"),
    (0x786f_4256, "a VirtualBox shared directory"),
];

/// The `f_type` of every FUSE file system, local or not.
const FUSE_MAGIC: u32 = 0x6573_5546;

/// Prefixes of the subtypes and source names of FUSE drivers for remote storage.
const NETWORK_FUSE_DRIVERS: &str = "alluxio blobfuse ceph cubefs curlftpfs daos davfs dfuse \
    fuse-nfs fuse_dfs gcsfuse geesefs glusterfs goofys google-drive grpcfuse gvfsd juicefs kbfs \
    kio-fuse lizardfs mfs moosefs mountpoint-s3 nfs objectivefs onedriver ossfs prl_fsd quobyte \
    rclone s3fs s3ql saunafs seaweedfs smb sshfs virtiofs vmhgfs xtreemfs";

/// Fails if the existing file or directory `path` is on a network file system.
pub(super) fn require_local(path: &Path) -> Result<()> {
    let magic = rustix::fs::statfs(path)?.f_type as u32;
    let name = if magic == FUSE_MAGIC {
        let device = rustix::fs::stat(path)?.st_dev;
        let device = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
        let mountinfo = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
        find_network_fuse_type(&String::from_utf8_lossy(&mountinfo), &device)
            .map(|mount_type| format!("a network file system of type {mount_type}"))
    } else {
        let entry = NETWORK_FILE_SYSTEMS.iter().find(|(number, _)| *number == magic);
        entry.map(|(_, name)| (*name).to_owned())
    };
    let Some(name) = name else { return Ok(()) };
    let message = format!("the file is on {name}, where locks are not enforced between hosts");
    Err(Error::new(ErrorKind::Unsupported, message).with_hint("use a local disk, or PostgreSQL"))
}

/// The type of the FUSE mount of `device` (`major:minor`), if its driver is a network client or its
/// source is a remote address, such as `host:/path`, `https://host` or `//host/share`.
fn find_network_fuse_type<'a>(mountinfo: &'a str, device: &str) -> Option<&'a str> {
    let line = mountinfo.lines().find(|line| line.split(' ').nth(2) == Some(device))?;
    let mut fields = line.split_once(" - ")?.1.split(' ');
    let (mount_type, source) = (fields.next()?, fields.next()?);
    // Without a subtype, the source is the only name of the driver.
    let driver = mount_type.strip_prefix("fuse.");
    let driver = driver.unwrap_or(if mount_type == "fuse" { source } else { mount_type });
    let is_network_driver =
        NETWORK_FUSE_DRIVERS.split(' ').any(|prefix| driver.to_lowercase().starts_with(prefix));
    // mergerfs joins the relative names of its local branches with colons.
    let has_host = !source.starts_with('/') && source.contains(':') && driver != "mergerfs";
    (is_network_driver || has_host || source.starts_with("//")).then_some(mount_type)
}

#[cfg(test)]
mod tests {
    use super::find_network_fuse_type;

    fn is_refused(type_and_source: &str) -> bool {
        let mountinfo = format!(
            "20 1 0:5 / /other rw - fuse.sshfs host:/ rw\n\
             21 1 0:52 / /mnt/a\\040b rw shared:1 - {type_and_source} rw,user_id=0\n"
        );
        find_network_fuse_type(&mountinfo, "0:52").is_some()
    }

    #[test]
    fn network_fuse_mounts_are_refused_and_local_ones_are_not() {
        for mount in [
            "fuse.sshfs ada@host:/srv",
            "fuse.s3fs s3fs",
            "fuse.ceph-fuse ceph-fuse",
            "fuse.juicefs JuiceFS:volume",
            "fuse mountpoint-s3",
            "fuse https://dav.example.com/",
            "fuse.unknown //host/share",
            "virtiofs share",
        ] {
            assert!(is_refused(mount), "{mount}");
        }
        for mount in [
            "fuse.fuse-overlayfs fuse-overlayfs",
            "fuseblk /dev/disk/by-path/pci-0000:00:1f.2",
            "fuse.gocryptfs /home/ada/cipher",
            "fuse.mergerfs disk1:disk2",
            "fuse /srv/data",
        ] {
            assert!(!is_refused(mount), "{mount}");
        }
    }
}
