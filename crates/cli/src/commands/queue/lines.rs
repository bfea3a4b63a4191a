//! Reading JSON Lines.

use std::io::{BufRead, BufReader, BufWriter, Read, Seek, Write};

use batchwarden::{Error, Result, queue::MAX_PAYLOAD};
use serde_json::value::RawValue;

/// The maximum payload size, plus a byte order mark, a line ending and padding.
const MAX_LINE_BYTES: usize = MAX_PAYLOAD + 1024;

/// Validates every line of `input`, and then returns its payloads.
///
/// Spooling to a temporary file bounds memory use, and a slow pipe holds no transaction open.
pub fn read_payloads(
    input: &mut dyn Read,
) -> Result<impl Iterator<Item = Result<Box<RawValue>>> + use<>> {
    let build_spool_error =
        |error| Error::from(error).context("cannot buffer the input in a temporary file");
    let mut spool = BufWriter::new(tempfile::tempfile().map_err(build_spool_error)?);
    let (mut input, mut line) = (BufReader::new(input), Vec::new());
    for number in 1u64.. {
        line.clear();
        let length = input.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line);
        if length.map_err(|error| Error::invalid(error.to_string()))? == 0 {
            break;
        }
        let payload = parse_payload(&line)
            .map_err(|reason| Error::invalid(format!("line {number} {reason}")))?;
        if let Some(payload) = payload {
            writeln!(spool, "{payload}").map_err(build_spool_error)?;
        }
    }
    let mut spool = spool.into_inner().map_err(|error| build_spool_error(error.into_error()))?;
    spool.rewind()?;
    let lines = BufReader::new(spool).lines();
    Ok(lines.map(|line| Ok(RawValue::from_string(line?).map_err(std::io::Error::from)?)))
}

/// Parses `line` as JSON. Returns `None` if it is blank.
fn parse_payload(line: &[u8]) -> Result<Option<&RawValue>, String> {
    let too_large = "is larger than 1 MiB, the limit for a payload";
    if line.starts_with(b"\xff\xfe") || line.starts_with(b"\xfe\xff") {
        return Err("is in UTF-16; save the file as UTF-8".into());
    }
    if line.len() == MAX_LINE_BYTES {
        return Err(too_large.into());
    }
    let text = str::from_utf8(line).map_err(|_| "is not UTF-8; save the file as UTF-8")?;
    let text = text.trim_start_matches('\u{feff}').trim_end();
    if text.is_empty() {
        return Ok(None);
    }
    match serde_json::from_str::<&RawValue>(text) {
        Ok(value) if value.get().len() > MAX_PAYLOAD => Err(too_large.into()),
        Ok(value) => Ok(Some(value)),
        Err(_) if text.contains('\r') => {
            Err("has CR for line endings; save it with LF or CRLF".into())
        }
        Err(error) if error.is_eof() => Err("ends inside a JSON value; put each on one line, \
             as `jq -c .` does, or `jq -c '.[]'` for the items of an array"
            .into()),
        Err(error) => Err(format!(
            "is not one whole JSON value: {}",
            error.to_string().replace("at line 1 column", "at column")
        )),
    }
}
