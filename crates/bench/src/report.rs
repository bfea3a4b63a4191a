//! The table of results.

use std::fmt;

/// The target for the ratio of batchwarden's value to the peer's.
#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

#[derive(Default)]
pub struct Report(Vec<String>);

impl Report {
    /// Adds a row and prints it to standard error. `values` are batchwarden's and the peer's.
    pub fn add(&mut self, work: &str, unit: &str, values: [f64; 2], peer: &str, target: Target) {
        let ratio = values[0] / values[1];
        let status = |is_met| if is_met { "met" } else { "missed" };
        let target = match target {
            Target::AtLeast(bound) => format!("at least {bound}: {}", status(ratio >= bound)),
            Target::AtMost(bound) => format!("at most {bound}: {}", status(ratio <= bound)),
            Target::None => String::new(),
        };
        let format_value = |value: f64| format!("{value:.*}", if value < 100.0 { 2 } else { 0 });
        let [value, peer_value] = values.map(format_value);
        let row =
            format!("| {work} | {value} {unit} | {peer}: {peer_value} | {ratio:.2} | {target} |");
        eprintln!("{row}");
        self.0.push(row);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Work | batchwarden | Beside | Ratio | Target |")?;
        writeln!(f, "| --- | --- | --- | --- | --- |")?;
        self.0.iter().try_for_each(|row| writeln!(f, "{row}"))
    }
}
