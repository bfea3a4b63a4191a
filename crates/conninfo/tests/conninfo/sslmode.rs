//! Each `sslmode` against each kind of server and client.

use batchwarden_testkit::Cluster;

use crate::pki::{
    Identity, build_authority_params, build_named_conninfo, build_params, build_server_params,
    build_tls_server,
};
use crate::user::{Expected, TRANSPORT, User, chmod};

const MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
const PLAIN: Expected = Ok("plain");
const TLS: Expected = Ok("tls");

const HBA: &str = "
hostnossl all only_tls all reject
hostssl all only_plain all reject
hostssl all certified all cert
hostnossl all certified all reject
host all scram all scram-sha-256";

fn start_cluster() -> (Identity, Cluster) {
    let root = Identity::self_signed(build_authority_params("root"));
    let server = root.issue(build_server_params());
    let cluster = build_tls_server(&server.certificate, &server.key)
        .file("root.crt", root.certificate.as_str())
        .setting("ssl_ca_file", "root.crt")
        .hba(HBA)
        .start();
    cluster.admin_sql(
        "create user only_tls; create user only_plain; create user certified;
         create user scram password 'secret'",
    );
    (root, cluster)
}

#[track_caller]
fn expect_row(user: &User, text: &str, row: [Expected; 6]) {
    for (mode, expected) in MODES.into_iter().zip(row) {
        user.expect(&format!("{text} sslmode={mode}"), TRANSPORT, expected);
    }
}

#[test]
fn each_mode_against_the_right_authority_a_wrong_one_and_a_wrong_name() {
    let ((root, cluster), user) = (start_cluster(), User::new());
    let base = build_named_conninfo(&cluster);
    let right = format!("{base} sslrootcert={}", user.write_file("right", &root.certificate));
    let other = Identity::self_signed(build_authority_params("other"));
    let wrong = format!("{base} sslrootcert={}", user.write_file("wrong", other.certificate));
    let (no_root, untrusted) = (Err("root.crt: it does not exist"), Err("is not trusted"));
    let (misnamed, unnamed) = (Err("not for \"other.test\""), Err("needs host"));

    expect_row(&user, &right, [PLAIN, PLAIN, TLS, TLS, TLS, TLS]);
    expect_row(&user, &base, [PLAIN, PLAIN, TLS, TLS, no_root, no_root]);
    expect_row(&user, &wrong, [PLAIN, PLAIN, PLAIN, untrusted, untrusted, untrusted]);
    expect_row(&user, &format!("{right} host=other.test"), [PLAIN, PLAIN, TLS, TLS, TLS, misnamed]);
    expect_row(&user, &format!("{right} host=''"), [PLAIN, PLAIN, TLS, TLS, TLS, unnamed]);

    let denied = Err("pg_hba.conf rejects");
    expect_row(&user, &format!("{right} user=only_tls"), [denied, TLS, TLS, TLS, TLS, TLS]);
    expect_row(
        &user,
        &format!("{right} user=only_plain"),
        [PLAIN, PLAIN, PLAIN, denied, denied, denied],
    );

    let socket = format!("{base} hostaddr='' host={}", cluster.dir().display());
    expect_row(&user, &socket, [PLAIN; 6]);
}

#[test]
fn each_mode_against_a_server_with_no_tls() {
    let cluster = Cluster::start();
    let denied = Err("does not offer TLS");
    expect_row(
        &User::new(),
        &build_named_conninfo(&cluster),
        [PLAIN, PLAIN, PLAIN, denied, denied, denied],
    );
}

#[test]
fn each_mode_with_a_client_certificate() {
    let (root, cluster) = start_cluster();
    let text = format!("{} user=certified", build_named_conninfo(&cluster));
    let holder = |client: &Identity| {
        User::new()
            .with_dotfile(".postgresql/root.crt", &root.certificate)
            .with_dotfile(".postgresql/postgresql.crt", &client.certificate)
            .with_dotfile(".postgresql/postgresql.key", &client.key)
    };
    let denied = Err("");
    let user = holder(&root.issue(build_params("certified", &[])));
    expect_row(&user, &text, [denied, TLS, TLS, TLS, TLS, TLS]);
    expect_row(&holder(&root.issue(build_params("another", &[]))), &text, [denied; 6]);
    expect_row(&holder(&Identity::self_signed(build_params("certified", &[]))), &text, [denied; 6]);
    User::new().expect(&text, TRANSPORT, Err("requires a valid client certificate"));

    let other_key = user.write_file("other.key", &root.key);
    user.expect(&format!("{text} sslkey={other_key}"), TRANSPORT, Err("not the certificate's key"));
    let user = user.since_psql(16);
    user.expect(&format!("{text} sslcertmode=disable"), TRANSPORT, Err("requires a valid client"));
    chmod(user.home().join(".postgresql/postgresql.key"), 0o644);
    user.since_psql(15).expect(&text, TRANSPORT, Err("chmod 600"));
}

#[test]
fn system_roots_require_a_public_certificate() {
    let ((_, cluster), user) = (start_cluster(), User::new().since_psql(16));
    let text = format!("{} sslrootcert=system", build_named_conninfo(&cluster));
    user.expect(&text, TRANSPORT, Err("is not trusted"));
    user.expect(&format!("{text} sslmode=require"), TRANSPORT, Err("needs sslmode=verify-full"));
}

#[test]
fn channel_binding_needs_tls_and_scram() {
    let ((_, cluster), user) = (start_cluster(), User::new());
    let text =
        format!("{} password=secret channel_binding=require", build_named_conninfo(&cluster));
    let unbound = Err("did not use channel binding");
    user.expect(&format!("{text} user=scram"), TRANSPORT, TLS);
    user.expect(&format!("{text} user=scram sslmode=disable"), TRANSPORT, unbound);
    user.expect(&text, TRANSPORT, unbound);
}

#[test]
fn the_protocol_version_can_be_bounded() {
    let ((_, cluster), user) = (start_cluster(), User::new());
    let query = "select version from pg_stat_ssl where pid = pg_backend_pid()";
    user.expect(&build_named_conninfo(&cluster), query, Ok("TLSv1.3"));
    let text = format!("{} ssl_max_protocol_version=TLSv1.2", build_named_conninfo(&cluster));
    user.expect(&text, query, Ok("TLSv1.2"));
}

#[test]
fn direct_negotiation_works_where_the_server_has_it() {
    let ((_, cluster), user) = (start_cluster(), User::new().since_psql(17));
    let is_supported =
        cluster.admin_sql("select current_setting('server_version_num')::int >= 170000");
    let text = format!("{} sslmode=require sslnegotiation=direct", build_named_conninfo(&cluster));
    user.expect(&text, TRANSPORT, if is_supported == "t" { TLS } else { Err("handshake failed") });
}
