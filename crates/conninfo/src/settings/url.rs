//! The form `postgres://user:password@host:port,host:port/dbname?name=value`.
//!
//! In a malformed URL any part may be a fragment of the password, so no error quotes one.

use percent_encoding::percent_decode_str;

use super::Settings;
use crate::Error;

pub(super) fn matches_syntax(text: &str) -> bool {
    text.split_once(":/").is_some_and(|(scheme, _)| {
        !scheme.contains(['/', '=']) && scheme.to_ascii_lowercase().contains("postgres")
    })
}

pub(super) fn read(text: &str, settings: &mut Settings) -> Result<(), Error> {
    let body = text.strip_prefix("postgres://").or_else(|| text.strip_prefix("postgresql://"));
    let body =
        body.ok_or_else(|| Error::bad_settings("it must start with postgres:// or postgresql://"))?;
    let (login, remainder) =
        body.split_once('@').filter(|(login, _)| !login.contains('/')).unwrap_or(("", body));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (location, query) = remainder.split_once('?').unwrap_or((remainder, ""));
    if location.contains('@') || user.contains('?') || password.contains("password=") {
        return Err(Error::bad_settings(
            "an \"@\" is out of place; in a name or a password write %40 for @, %2F for / \
             and %3F for ?",
        ));
    }
    let (hosts, dbname) = location.split_once('/').unwrap_or((location, ""));
    let hosts = hosts.split(',').map(split_host_and_port).collect::<Result<Vec<_>, _>>()?;
    let (hosts, ports): (Vec<_>, Vec<_>) = hosts.into_iter().unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let keywords = ["user", "password", "host", "port", "dbname"];
    let parts = keywords.into_iter().zip([user, password, &hosts, &ports, dbname]);
    for (keyword, value) in parts.filter(|(_, value)| !value.is_empty()) {
        settings.set(keyword, &decode(value)?)?;
    }
    settings.may_be_secret = query.contains('@');
    query.split_terminator('&').try_for_each(|parameter| read_parameter(parameter, settings))
}

fn split_host_and_port(text: &str) -> Result<(&str, &str), Error> {
    let Some(bracketed) = text.strip_prefix('[') else {
        return Ok(text.split_once(':').unwrap_or((text, "")));
    };
    match bracketed.split_once("]:").or_else(|| Some((bracketed.strip_suffix(']')?, ""))) {
        Some((address, port)) if !address.is_empty() => Ok((address, port)),
        _ => Err(Error::bad_settings("write an IPv6 address like [::1] or [::1]:5432")),
    }
}

fn read_parameter(parameter: &str, settings: &mut Settings) -> Result<(), Error> {
    match parameter.split_once('=').filter(|(_, value)| !value.contains('=')) {
        Some(("ssl", "true")) => settings.set("sslmode", "require"),
        Some((name, value)) => settings.set(&decode(name)?, &decode(value)?),
        None => Err(Error::bad_settings(
            "each parameter needs exactly one \"=\"; in a value or a password write %3D for =, \
             %26 for &, %3F for ? and %40 for @",
        )),
    }
}

fn decode(text: &str) -> Result<String, Error> {
    let is_escape = |suffix: &str| {
        suffix.get(..2).is_some_and(|hex| hex != "00" && hex.bytes().all(|b| b.is_ascii_hexdigit()))
    };
    if !text.split('%').skip(1).all(is_escape) {
        return Err(Error::bad_settings("a \"%\" starts no valid escape; write %25 for %"));
    }
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| Error::bad_settings("the % escapes are not UTF-8"))?.into_owned())
}
