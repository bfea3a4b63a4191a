//! Bad settings are refused with their cause, and with no part of a password.

use batchwarden_conninfo::ConnInfo;

use crate::user::User;

#[track_caller]
fn get_parse_error(text: &str) -> String {
    assert!(ConnInfo::is_postgres(text), "{text}");
    let error = User::new().parse(text).expect_err(text);
    assert!(error.is_bad_settings(), "{text}");
    format!("{error} {error:?}")
}

#[test]
fn each_syntax_error_is_reported() {
    for (text, fragment) in [
        ("postgres:/db/ops", "must start with postgres://"),
        ("postgresql+psycopg://db/ops", "must start with postgres://"),
        ("postgres://db:65536/ops", "port must be a number"),
        ("postgres://[::1/ops", "IPv6"),
        ("postgres://db/100%", "write %25"),
        ("postgres://db/a%00b", "write %25"),
        ("postgres://db/%ff", "not UTF-8"),
        ("postgres://db/ops?sslmode", "exactly one \"=\""),
        ("postgres://me:secret@db/ops?sslmod=require", "unknown setting \"sslmod\""),
        ("postgres://db/ops?sslmode=", "sslmode must be one of disable, allow"),
        ("host=db dbname='ops", "unterminated"),
        ("host=db ops", "has no \"=\""),
        ("host=a\0b", "NUL"),
        ("host=a,b,c port=1,2", "one for each host"),
        ("host=a,b hostaddr=127.0.0.1", "as many"),
        ("hostaddr=db", "must be an IP address"),
        ("connect_timeout=5s", "connect_timeout must be an integer"),
        ("require_auth=md5,!none", "require_auth must list"),
        ("sslnegotiation=direct", "needs sslmode=require"),
        ("ssl_max_protocol_version=TLSv1.1", "must allow TLSv1.2"),
        ("gssencmode=require", "GSSAPI encryption is not supported"),
        ("requirepeer=postgres", "remove the setting requirepeer"),
        ("replication=database", "replication connection is not supported"),
    ] {
        let error_message = get_parse_error(text);
        assert!(error_message.contains(fragment), "{text}: {error_message}");
    }
}

#[test]
fn a_misplaced_password_is_refused_and_not_shown() {
    for text in [
        r"postgres://me:zz:b\c@/?#%zz@db/ops",
        "postgres://me:zz@zz@db/ops",
        "postgres://me:123/zz@db/ops",
        "postgres://me:zz/ops",
        "postgres://db?password=zz@zz",
        "postgres://db:1?password=zz@zz",
        "postgres://db/ops?password=zz&zz=zz",
        "postgres://me:123/zz?port=zz@db/ops",
        "jdbc:postgresql://db/ops?password=zz",
        "host=db password=zz zz=zz",
        "host=db user= password=zz",
        "Host=db;Password=zz",
        "host=db;Password=zz",
        "dbname=postgres://me:zz@db/ops",
    ] {
        let error_message = get_parse_error(text);
        assert!(!error_message.contains("zz"), "{text}: {error_message}");
    }
}

#[test]
fn no_unescaped_password_is_ever_shown() {
    let fragments =
        ["zz", "zz", "1", ":", "@", "/", "?", "#", "%", "&", "=", ",", "[", "]", " ", "'"];
    let (user, mut random) = (User::new(), fastrand::Rng::with_seed(7));
    for _ in 0..20_000 {
        let length = random.usize(1..8);
        let password: String = (0..length).map(|_| random.choice(fragments).unwrap()).collect();
        for text in [
            format!("postgres://me:{password}@db/ops"),
            format!("postgres://me@db/ops?password={password}"),
            format!("host=db password={password} user=me"),
        ] {
            let message = format!("{:?}", user.parse(&text));
            assert!(!message.contains("zz"), "{text}: {message}");
        }
    }
}
