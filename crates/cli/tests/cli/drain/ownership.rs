//! The owner and permissions of `STORE-drain`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

use batchwarden_testkit::Scratch;
use rustix::process::geteuid;

use super::commands::{PAUSE, wait_for_commands};
use super::{build_drain_args, create_orders, list_ids};
use crate::support::Shell;

const NOBODY: u32 = 65534;

#[test]
fn the_claim_directory_follows_the_stores_owner_and_permissions() {
    let store = Scratch::sqlite();
    create_orders(&store, 1);
    let directory = store.path("state.db-drain");
    fs::create_dir(&directory).unwrap();
    // Only root can give a file away. For anyone else the owner is the same and the mode differs.
    let owner = geteuid().is_root().then_some(NOBODY);
    chown(store.db(), owner, owner).unwrap();
    fs::set_permissions(store.db(), Permissions::from_mode(0o660)).unwrap();
    let _running = store.spawn(&build_drain_args(&["--", "sh", "-c", PAUSE]));
    wait_for_commands(&store, 1);
    let read_metadata = |path| {
        let metadata = fs::metadata(path).unwrap();
        (metadata.uid(), metadata.gid(), metadata.mode() & 0o777)
    };
    let (uid, gid, _) = read_metadata(store.path("state.db"));
    let entries =
        fs::read_dir(&directory).unwrap().map(|entry| read_metadata(entry.unwrap().path()));
    assert_eq!(entries.collect::<Vec<_>>(), [(uid, gid, 0o660); 2]);
    assert_eq!(read_metadata(directory), (uid, gid, 0o770));
}

#[test]
fn a_symbolic_link_in_place_of_the_claim_directory_is_refused() {
    let store = Scratch::sqlite();
    create_orders(&store, 1);
    fs::create_dir(store.path("other")).unwrap();
    store.write("other/worker-notes", "kept");
    symlink("other", store.path("state.db-drain")).unwrap();
    store
        .run_cli(&build_drain_args(&["--", "true"]))
        .assert_exit_code(125)
        .assert_stderr_contains("cannot claim rows in");
    assert_eq!(
        (store.read("other/worker-notes"), list_ids(&store, "pending")),
        ("kept".into(), "1".into())
    );
}
