//! Zones by name, and the host's own.

use std::process::Command;

use batchwarden_calendar::{host_zone_name, zone};

use crate::support::{parse_schedule, parse_timestamp};

#[test]
fn fixed_offsets_accept_multiple_formats() {
    let minutes =
        |name| zone(name).unwrap().to_offset(parse_timestamp("2027-07-01T00:00Z")).seconds() / 60;
    let names = ["+02:00", "-5:00", "+0545", "-03", "-00:30", "Z", "utc", " europe/berlin\r\n"];
    assert_eq!(names.map(minutes), [120, -300, 345, -180, -30, 0, 0, 120]);
}

#[test]
fn an_unknown_zone_is_refused_with_a_suggestion() {
    for (name, hint) in [
        ("Europe/Berln", "`Europe/Berlin`?"),
        ("America/New York", "`America/New_York`?"),
        ("Tokyo", "`Asia/Tokyo`?"),
        ("UTC+2", "`+02:00`"),
        ("+25:00", "`+02:00`"),
        ("+2:5", "`+02:00`"),
        ("Etc/Unknown", "`+02:00`"),
        ("../../etc/passwd", "`+02:00`"),
        ("", "`+02:00`"),
    ] {
        let error = zone(name).unwrap_err();
        assert!(error.hint().ends_with(hint), "{error}");
    }
}

/// The host's zone depends on the environment, so the test re-executes itself with other values.
#[test]
fn hosts_name_their_own_zones_and_agree_on_slots() {
    const IS_CHILD: &str = "CALENDAR_TEST_IS_HOST";
    if std::env::var_os(IS_CHILD).is_some() {
        let slot = parse_schedule("30 2 * * *", "Europe/Berlin")
            .next_after(parse_timestamp("2027-07-01T00:00Z"))
            .unwrap();
        match host_zone_name() {
            Ok(name) => {
                let offset = |time| zone(&name).unwrap().to_offset(parse_timestamp(time));
                println!(
                    "{slot} {} {} {name}",
                    offset("2030-01-01T00:00Z"),
                    offset("2030-07-01T00:00Z")
                );
            }
            Err(error) => println!("{slot} {error}"),
        }
        return;
    }
    for (tz, expected) in [
        ("Asia/Tokyo", "+09 +09 Asia/Tokyo"),
        ("America/New_York", "-05 -04 America/New_York"),
        ("+05:30", "+05:30 +05:30 +05:30"),
        ("Europe/Berln", "unknown time zone `Europe/Berln`; did you mean `Europe/Berlin`?"),
    ] {
        let output = Command::new(std::env::current_exe().unwrap())
            .args(["hosts_name_their_own_zones_and_agree_on_slots", "--nocapture"])
            .envs([(IS_CHILD, "1"), ("BATCHWARDEN_TZ", tz), ("TZ", "Pacific/Pago_Pago")])
            .env("TZDIR", env!("CARGO_MANIFEST_DIR"))
            .output()
            .unwrap();
        let stdout_text = String::from_utf8(output.stdout).unwrap();
        assert!(
            stdout_text.contains(&format!("2027-07-01T00:30:00Z {expected}")),
            "BATCHWARDEN_TZ={tz}: {stdout_text}"
        );
    }
}
