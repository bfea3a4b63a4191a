//! Time zones by name.

use std::path::Path;

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};

use crate::error::{Error, find_closest, quote};
use crate::eval::{civil::INSTANTS, clock};

const EXAMPLES: &str = "use a name such as `Europe/Berlin` or `UTC`, or an offset such as `+02:00`";

/// The zone with this IANA name, in any letter case, or with this fixed offset (`+02:00`, `-5`).
///
/// The rules come from the bundled IANA database, never from the host's files: hosts whose files
/// differ would compute different slots, and so run a job twice.
///
/// ```
/// use batchwarden_calendar::zone;
///
/// assert_eq!(zone("asia/tokyo").unwrap().iana_name(), Some("Asia/Tokyo"));
/// assert_eq!(zone("Europe/Berln").unwrap_err().hint(), "did you mean `Europe/Berlin`?");
/// ```
pub fn zone(name: &str) -> Result<TimeZone, Error> {
    let requested = name.trim();
    if let Some(offset) = parse_offset(requested) {
        return Ok(TimeZone::fixed(offset));
    }
    find_zone(requested).ok_or_else(|| {
        let hint = match suggest_zone_name(&requested.replace(' ', "_")) {
            Some(suggestion) => format!("did you mean `{suggestion}`?"),
            None => EXAMPLES.to_owned(),
        };
        Error::new(0..name.len(), format!("unknown time zone {}", quote(name)), hint)
            .with_source(name, None)
    })
}

/// This host's zone: `BATCHWARDEN_TZ` if that is set, else `/etc/localtime`, else UTC.
///
/// `TZ` is ignored: it is per process, and all processes on a host must agree on dates.
pub fn host_zone() -> Result<TimeZone, Error> {
    match std::env::var("BATCHWARDEN_TZ") {
        Ok(name) if !name.is_empty() => zone(&name),
        _ => Ok(read_zone_file(Path::new("/etc/localtime"))),
    }
}

/// A name for the [`host_zone`] that [`zone`] accepts on any host.
///
/// An unnamed zone, such as a file mounted in a container, is named after one with the same rules.
pub fn host_zone_name() -> Result<String, Error> {
    find_name(&host_zone()?).ok_or_else(|| {
        let hint = format!("set BATCHWARDEN_TZ: {EXAMPLES}");
        Error::new(0..0, "this host's time zone has no known name", hint)
    })
}

/// The zone that `path` links to by name, else the one that it contains, else UTC.
fn read_zone_file(path: &Path) -> TimeZone {
    let read_link = || find_zone(path.read_link().ok()?.to_str()?.rsplit("zoneinfo/").next()?);
    let read_content = || TimeZone::tzif("localtime", &std::fs::read(path).ok()?).ok();
    read_link().or_else(read_content).unwrap_or(TimeZone::UTC)
}

fn find_zone(name: &str) -> Option<TimeZone> {
    TimeZoneDatabase::bundled().get(name).ok().filter(|zone| !zone.is_unknown())
}

fn find_name(host: &TimeZone) -> Option<String> {
    if let Some(name) = host.iana_name().filter(|name| find_zone(name).is_some()) {
        return Some(name.to_owned());
    }
    let now = Timestamp::now();
    if host.following(now).next().is_none() {
        let offset = host.to_offset(now);
        let name = now.to_zoned_datetime(host.clone()).strftime("%:z").to_string();
        return Some(if offset.is_zero() { "UTC".to_owned() } else { name });
    }
    let list_offsets = |zone: &TimeZone, since: i64| {
        let offset_spans = clock::split_at_transitions(zone, since..INSTANTS.end);
        let mut offsets: Vec<_> =
            offset_spans.iter().map(|s| (s.instants.start, s.offset)).collect();
        offsets.dedup_by_key(|(_, offset)| *offset);
        offsets
    };
    // Matching past offsets gives the more likely name; slots need only the future ones to match.
    [0, now.as_second()].into_iter().find_map(|since| {
        let expected = list_offsets(host, since);
        list_names().into_iter().find(|name| {
            find_zone(name).is_some_and(|zone| {
                zone.to_offset(now) == host.to_offset(now)
                    && zone.is_primary()
                    && list_offsets(&zone, since) == expected
            })
        })
    })
}

fn list_names() -> Vec<String> {
    TimeZoneDatabase::bundled().available().map(|name| name.as_str().to_owned()).collect()
}

fn suggest_zone_name(requested: &str) -> Option<String> {
    // `UTC+2` is close to `Etc/GMT+2`, which lies west of Greenwich.
    if requested.contains(|c: char| c.is_ascii_digit()) {
        return None;
    }
    fn get_city(name: &str) -> &str {
        name.rsplit('/').next().unwrap_or(name)
    }
    let names = list_names();
    find_closest(requested, &names).cloned().or_else(|| {
        let suggestion =
            find_closest(get_city(requested), names.iter().map(|name| get_city(name)))?;
        names.iter().find(|name| get_city(name) == suggestion).cloned()
    })
}

/// Parses `Z`, or a sign and then `h`, `hh`, `hhmm`, `h:mm` or `hh:mm`.
fn parse_offset(text: &str) -> Option<Offset> {
    if text.eq_ignore_ascii_case("Z") {
        return Some(Offset::UTC);
    }
    let digits = text.strip_prefix(['+', '-'])?;
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() == 4 => digits.split_at_checked(2)?,
        None => (digits, "00"),
    };
    let parse_below = |limit: i32, part: &str| {
        let is_numeric = part.bytes().all(|byte| byte.is_ascii_digit());
        part.parse::<i32>().ok().filter(|value| is_numeric && *value < limit)
    };
    let seconds = parse_below(24, hours)? * 3600
        + parse_below(60, minutes).filter(|_| minutes.len() == 2)? * 60;
    Offset::from_seconds(if text.starts_with('-') { -seconds } else { seconds }).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_without_a_name_gets_one_with_the_same_rules() {
        let get_name = |rules| find_name(&TimeZone::posix(rules).unwrap()).unwrap();
        assert_eq!(get_name("IST-5:30"), "+05:30");
        let central_europe = zone(&get_name("CET-1CEST,M3.5.0,M10.5.0/3")).unwrap();
        let offsets = ["2030-01-01T00:00Z", "2030-07-01T00:00Z"]
            .map(|time| central_europe.to_offset(time.parse().unwrap()).seconds());
        assert_eq!(offsets, [3_600, 7_200]);
    }

    #[test]
    fn a_zone_file_is_read_by_its_link_or_its_content() {
        let directory = std::env::temp_dir().join(format!("zone-{}", fastrand::u64(..)));
        std::fs::create_dir(&directory).unwrap();
        let [link, copy, missing] = ["link", "copy", "missing"].map(|name| directory.join(name));
        std::os::unix::fs::symlink("/nowhere/zoneinfo/Asia/Tokyo", &link).unwrap();
        // TZif version 1: one local time type at +02:00, with a name of four bytes.
        let counts = [0_u32, 0, 0, 0, 1, 4].map(u32::to_be_bytes).concat();
        let tzif = [&b"TZif"[..], &[0; 16], &counts, &7_200_i32.to_be_bytes(), b"\0\0EET\0"];
        std::fs::write(&copy, tzif.concat()).unwrap();
        let names = [link, copy, missing].map(|path| find_name(&read_zone_file(&path)).unwrap());
        std::fs::remove_dir_all(directory).unwrap();
        assert_eq!(names, ["Asia/Tokyo", "+02:00", "UTC"]);
    }
}
