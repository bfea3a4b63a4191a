//! Which server certificates are accepted.

use std::fs;
use std::process::Command;

use batchwarden_testkit::Cluster;
use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, ExtendedKeyUsagePurpose, GeneralSubtree,
    IsCa, KeyUsagePurpose, NameConstraints, date_time_ymd,
};

use crate::pki::{
    HOST, Identity, apply_change, build_authority_params, build_named_conninfo, build_params,
    build_server_params, build_tls_server, install_certificate,
};
use crate::user::{Expected, TRANSPORT, User, chmod};

const TLS: Expected = Ok("tls");

/// A server whose certificate changes, and a user who verifies it fully.
struct Fixture {
    root: Identity,
    cluster: Cluster,
    user: User,
}

impl Fixture {
    fn new() -> Self {
        let root = Identity::self_signed(build_authority_params("root"));
        let cluster = build_tls_server(&root.certificate, &root.key).start();
        Self { root, cluster, user: User::new() }
    }

    #[track_caller]
    fn expect(&self, server: &Identity, roots: &[&Identity], expected: Expected) {
        install_certificate(&self.cluster, &server.certificate, &server.key);
        self.user.expect(&self.write_roots(roots), TRANSPORT, expected);
    }

    fn write_roots(&self, roots: &[&Identity]) -> String {
        let roots: String = roots.iter().map(|root| root.certificate.as_str()).collect();
        let roots = self.user.write_file("roots", roots);
        format!("{} sslmode=verify-full sslrootcert={roots}", build_named_conninfo(&self.cluster))
    }
}

fn set_expired(params: CertificateParams) -> CertificateParams {
    apply_change(params, |target| target.not_after = date_time_ymd(2001, 1, 1))
}

#[test]
fn the_name_is_an_alternative_name_or_else_the_common_name() {
    let mut fixture = Fixture::new();
    fixture.user = User::new().since_psql(15);
    let rejected = Err("not for");
    for (common_name, alternatives, by_host, by_address) in [
        (HOST, &[][..], TLS, rejected),
        (HOST, &["other.test"], rejected, rejected),
        (HOST, &["127.0.0.1"], TLS, TLS),
        ("127.0.0.1", &["*.EXAMPLE.test"], TLS, TLS),
        ("127.0.0.1", &["*.test", "127.0.0.2"], rejected, rejected),
    ] {
        fixture.expect(
            &fixture.root.issue(build_params(common_name, alternatives)),
            &[&fixture.root],
            by_host,
        );
        let text = format!("{} host=127.0.0.1", fixture.write_roots(&[&fixture.root]));
        fixture.user.expect(&text, TRANSPORT, by_address);
    }
}

#[test]
fn a_certificate_must_be_current_and_meant_for_a_server() {
    let fixture = Fixture::new();
    let not_yet_valid =
        apply_change(build_server_params(), |target| target.not_before = date_time_ymd(3000, 1, 1));
    let client = vec![ExtendedKeyUsagePurpose::ClientAuth];
    let for_clients =
        apply_change(build_server_params(), |target| target.extended_key_usages = client);
    let for_lists = apply_change(build_server_params(), |target| {
        target.is_ca = IsCa::ExplicitNoCa;
        target.key_usages = vec![KeyUsagePurpose::CrlSign];
    });
    let mut unknown = CustomExtension::from_oid_content(&[1, 2, 3, 4], vec![5, 0]);
    unknown.set_criticality(true);
    for (params, fragment) in [
        (set_expired(build_server_params()), "valid only"),
        (not_yet_valid, "valid only"),
        (for_clients, "not meant for servers"),
        (for_lists, "not meant for servers"),
        (
            apply_change(build_server_params(), |target| target.custom_extensions = vec![unknown]),
            "critical extension",
        ),
    ] {
        fixture.expect(&fixture.root.issue(params), &[&fixture.root], Err(fragment));
    }
}

#[test]
fn a_chain_must_end_in_a_trusted_self_signed_root() {
    let fixture = Fixture::new();
    let (root, untrusted) = (&fixture.root, Err("is not trusted"));
    let intermediate = root.issue(build_authority_params("middle"));
    fixture.expect(&intermediate.issue_chained(build_server_params()), &[root], TLS);
    fixture.expect(&intermediate.issue_chained(build_server_params()), &[&intermediate], untrusted);
    fixture.expect(&intermediate.issue(build_server_params()), &[root], untrusted);
    fixture.expect(&intermediate.issue(build_server_params()), &[&intermediate, root], TLS);

    let lower = intermediate.issue(build_authority_params("lower"));
    let skipping = apply_change(lower.issue(build_server_params()), |target| {
        target.certificate += &intermediate.certificate
    });
    fixture.expect(&skipping, &[&lower, root], untrusted);

    let same_name_root = Identity::self_signed(build_authority_params("root"));
    fixture.expect(&same_name_root.issue_chained(build_server_params()), &[root], Err("signature"));
    let old = Identity::self_signed(set_expired(build_authority_params("old")));
    fixture.expect(&old.issue(build_server_params()), &[&old], Err("valid only"));

    let pinned = Identity::self_signed(build_server_params());
    fixture.expect(&pinned, &[root, &pinned], TLS);
    fixture.expect(&Identity::self_signed(build_server_params()), &[&pinned], untrusted);
}

#[test]
fn every_issuer_must_be_authorized_to_issue() {
    let fixture = Fixture::new();
    let (root, rejected) = (&fixture.root, Err("not authorized to issue"));
    let signs_only = vec![KeyUsagePurpose::DigitalSignature];
    for params in [
        build_params("middle", &["middle.test"]),
        apply_change(build_authority_params("middle"), |target| target.is_ca = IsCa::ExplicitNoCa),
        apply_change(build_authority_params("middle"), |target| target.key_usages = signs_only),
    ] {
        fixture.expect(&root.issue(params).issue_chained(build_server_params()), &[root], rejected);
    }
    let last = apply_change(build_authority_params("last"), |target| {
        target.is_ca = IsCa::Ca(BasicConstraints::Constrained(0))
    });
    let last = Identity::self_signed(last);
    fixture.expect(&last.issue(build_server_params()), &[&last], TLS);
    fixture.expect(
        &last.issue(build_authority_params("middle")).issue_chained(build_server_params()),
        &[&last],
        rejected,
    );
}

#[test]
fn name_constraints_are_enforced() {
    let fixture = Fixture::new();
    let constrain_to = |domain: &str| {
        let permitted_subtrees = vec![GeneralSubtree::DnsName(domain.to_owned())];
        let constraints = NameConstraints { permitted_subtrees, excluded_subtrees: vec![] };
        apply_change(build_authority_params(domain), |target| {
            target.name_constraints = Some(constraints)
        })
    };
    let (right, rejected) =
        (Identity::self_signed(constrain_to("example.test")), Err("name constraints"));
    let wrong = Identity::self_signed(constrain_to("other.test"));
    fixture.expect(&right.issue(build_server_params()), &[&right], TLS);
    fixture.expect(&wrong.issue(build_server_params()), &[&wrong], rejected);
    fixture.expect(&wrong.issue(build_params(HOST, &[])), &[&wrong], rejected);
    let intermediate = fixture.root.issue(constrain_to("other.test"));
    fixture.expect(&intermediate.issue_chained(build_server_params()), &[&fixture.root], rejected);
}

#[test]
fn revocation_lists_must_clear_the_whole_chain() {
    let fixture = Fixture::new();
    let (root, user) = (&fixture.root, &fixture.user);
    let intermediate = root.issue(build_authority_params("middle"));
    let server = intermediate.issue_chained(build_server_params());
    fixture.expect(&server, &[root], TLS);
    let text = fixture.write_roots(&[root]);
    let clear = |issuer: &Identity| issuer.build_revocation_list(&[], 3000);
    let (revoked, missing_list) = (Err("is revoked"), Err("no current, complete revocation list"));
    for (lists, expected) in [
        (clear(root) + &clear(&intermediate), TLS),
        (clear(root) + &intermediate.build_revocation_list(&[&server], 3000), revoked),
        (root.build_revocation_list(&[&intermediate], 3000) + &clear(&intermediate), revoked),
        (clear(root) + &intermediate.build_revocation_list(&[], 2001), missing_list),
        (
            clear(root) + &clear(&Identity::self_signed(build_authority_params("middle"))),
            missing_list,
        ),
        (clear(&intermediate), missing_list),
    ] {
        user.expect(
            &format!("{text} sslcrl={}", user.write_file("crl", lists)),
            TRANSPORT,
            expected,
        );
    }

    let text = format!("{text} sslcrldir={}/lists", user.home().display());
    user.write_file("lists/root.crl", clear(root));
    for (list, expected) in [
        (clear(&intermediate), TLS),
        (intermediate.build_revocation_list(&[&server], 3000), revoked),
    ] {
        user.write_file("lists/middle.crl", list);
        run_openssl(user, "rehash lists");
        user.expect(&text, TRANSPORT, expected);
    }
}

fn run_openssl(user: &User, arguments: &str) {
    let mut command = Command::new("openssl");
    let output = command.current_dir(user.home()).args(arguments.split(' ')).output();
    let output = output.expect("openssl was not found: run scripts/test, which installs it");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// With no extensions asked for, `openssl x509 -req` before 3.2 writes version 1 certificates.
#[test]
fn openssl_generated_certificates_work() {
    let user = User::new();
    let read = |name: &str| fs::read_to_string(user.home().join(name)).unwrap();
    let new = "req -new -nodes -text -newkey rsa:2048";
    run_openssl(&user, &format!("{new} -x509 -out own.crt -keyout own.key -subj /CN={HOST}"));
    run_openssl(&user, &format!("{new} -out root.csr -keyout root.key -subj /CN=root"));
    run_openssl(&user, "x509 -req -in root.csr -signkey root.key -out root.crt");
    for name in [HOST, "certified"] {
        run_openssl(&user, &format!("req -new -key own.key -out leaf.csr -subj /CN={name}"));
        let signer = "-CA root.crt -CAkey root.key -CAcreateserial";
        run_openssl(&user, &format!("x509 -req -text -in leaf.csr {signer} -out {name}.crt"));
    }
    let cluster = build_tls_server(&read("own.crt"), &read("own.key"))
        .file("root.crt", read("root.crt"))
        .setting("ssl_ca_file", "root.crt")
        .hba("hostssl all certified all cert")
        .start();
    cluster.admin_sql("create user certified");
    let (home, base) =
        (user.home().display(), build_named_conninfo(&cluster) + " sslmode=verify-full");
    user.expect(&format!("{base} sslrootcert={home}/own.crt"), TRANSPORT, TLS);

    // Under OpenSSL 3.2 and later the root is version 3, and has to say that it is an authority.
    let is_version_1 = read("certified.crt").contains("Version: 1");
    let accepted = if is_version_1 { TLS } else { Err("not authorized to issue") };
    install_certificate(&cluster, &read(&format!("{HOST}.crt")), &read("own.key"));
    user.expect(&format!("{base} sslrootcert={home}/root.crt"), TRANSPORT, accepted);

    user.write_file("ca.ext", "basicConstraints=critical,CA:true\n");
    run_openssl(&user, "x509 -req -in root.csr -signkey root.key -extfile ca.ext -out root.crt");
    fs::write(cluster.dir().join("data/root.crt"), read("root.crt")).unwrap();
    cluster.restart();
    let base = format!("{base} sslrootcert={home}/root.crt");
    user.expect(&format!("{base} ssl_max_protocol_version=TLSv1.2"), TRANSPORT, TLS);
    let saved_on_windows = format!("\u{feff}{}", read("root.crt").replace('\n', "\r\n"));
    user.expect(
        &format!("{base} sslrootcert={}", user.write_file("w", saved_on_windows)),
        TRANSPORT,
        TLS,
    );

    let client = format!("{base} user=certified sslcert={home}/certified.crt sslpassword=secret");
    run_openssl(&user, "pkey -in own.key -outform der -out der.key");
    run_openssl(&user, "pkey -in own.key -aes256 -passout pass:secret -out encrypted.key");
    for key in ["own.key", "der.key"] {
        chmod(user.home().join(key), 0o600);
        user.expect(&format!("{client} sslkey={home}/{key}"), TRANSPORT, TLS);
    }
    let encrypted = format!("{client} sslkey={home}/encrypted.key");
    user.expect_from_library(
        &encrypted,
        TRANSPORT,
        Err("encrypted keys (sslpassword) are not supported"),
    );

    user.write_file("index", "");
    user.write_file("ca.cnf", "[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=sha256\n");
    let ca = "ca -config ca.cnf -cert root.crt -keyfile root.key";
    let expect_with_list = |expected| {
        run_openssl(&user, &format!("{ca} -gencrl -crldays 1 -out root.crl"));
        user.expect(&format!("{base} sslcrl={home}/root.crl"), TRANSPORT, expected);
    };
    expect_with_list(TLS);
    run_openssl(&user, &format!("{ca} -revoke {HOST}.crt"));
    expect_with_list(Err("is revoked"));
}

#[test]
fn an_unsupported_tls_setting_does_not_fall_back_to_plaintext() {
    let fixture = Fixture::new();
    let (user, text) = (&fixture.user, build_named_conninfo(&fixture.cluster));
    let garbage = format!("{text} sslrootcert={}", user.write_file("garbage", "not a certificate"));
    user.expect_from_library(&garbage, TRANSPORT, Err("not in PEM form"));

    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-521";
    run_openssl(
        user,
        &format!("req -new -x509 -nodes {key} -out crt -keyout key -subj /CN=server"),
    );
    let read = |name: &str| fs::read_to_string(user.home().join(name)).unwrap();
    install_certificate(&fixture.cluster, &read("crt"), &read("key"));
    user.expect_from_library(&text, TRANSPORT, Err("P-256, P-384 or Ed25519"));
}
