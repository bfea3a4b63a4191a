//! Faults of one host: its link to the store, and its clock.

use std::time::Duration;

use batchwarden_testkit::Direction::{Both, ToClient, ToServer};
use batchwarden_testkit::Link;

use super::{Fault, Injector};

pub const LINKS: &[Fault] = &[
    |injector| break_link(injector, "a link silent both ways", |link| link.silence(Both)),
    |injector| break_link(injector, "a link silent to the store", |link| link.silence(ToServer)),
    |injector| break_link(injector, "a link silent from the store", |link| link.silence(ToClient)),
    |injector| break_link(injector, "a link reset", Link::cut),
    delay_link,
    |injector| break_waiters_link(injector, "a waiter's link silent", |link| link.silence(Both)),
    |injector| break_waiters_link(injector, "a waiter's link reset", Link::cut),
];
pub const CLOCKS: &[Fault] = &[skew_clock];
pub const SHARED_CLOCK: &[Fault] = &[step_shared_clock];

fn break_link(injector: &mut Injector<'_>, kind: &str, fault: impl Fn(&Link)) {
    let host = &injector.testbed.hosts[injector.host];
    host.links.iter().for_each(fault);
    injector.record_and_wait(kind, host.name);
    host.links.iter().for_each(Link::restore);
}

fn break_waiters_link(injector: &mut Injector<'_>, kind: &str, fault: impl Fn(&Link)) {
    let host = injector.testbed.hosts[injector.host].name;
    if injector.find_waiter(|waiter| (waiter.host == host).then_some(())).is_some() {
        break_link(injector, kind, fault);
    }
}

fn delay_link(injector: &mut Injector<'_>) {
    let delay = Duration::from_millis(10) + injector.choose_duration(0.2);
    break_link(injector, "a slow link", |link| link.delay(delay));
}

fn skew_clock(injector: &mut Injector<'_>) {
    let host = &injector.testbed.hosts[injector.rng.usize(..injector.testbed.hosts.len())];
    let max_offset = if injector.rng.bool() { 180 } else { 86_400 };
    let seconds = injector.rng.i64(-max_offset..=max_offset);
    host.clock.set_offset_seconds(seconds);
    injector.record("a clock's jump", format!("{} to {seconds:+}s", host.name));
}

/// On SQLite this is the store's clock. Slots that ran before a step back do not run again, so
/// those steps are short.
fn step_shared_clock(injector: &mut Injector<'_>) {
    let clock = &injector.testbed.hosts[0].clock;
    let seconds =
        if injector.rng.bool() { injector.rng.i64(1..=180) } else { -injector.rng.i64(1..=6) };
    clock.set_offset_seconds(clock.get_offset_seconds() + seconds);
    injector.record("a clock's jump", format!("by {seconds:+}s"));
}
