//! Reads what people type or paste: TOML files and environment variables.

use std::{
    env,
    ffi::OsString,
    fs::File,
    io::{self, Read},
    path::Path,
};

use fluxline_model::{OnPath, Result, error, fail};
use toml::{Table, Value};

const LARGEST_FILE: u64 = 4_000_000;

/// The byte-order mark, and its like that come along with text from a web page.
const INVISIBLE: [char; 5] = ['\u{feff}', '\u{200b}', '\u{200e}', '\u{200f}', '\u{2060}'];

/// The text as it looks: no-break spaces are spaces, and nothing is invisible.
pub fn as_seen(text: &str) -> String {
    let plain = |c: char| if c.is_whitespace() && !c.is_ascii() { ' ' } else { c };
    text.replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace(INVISIBLE, "")
        .chars()
        .map(plain)
        .collect()
}

pub fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || INVISIBLE.contains(&c))
}

/// As [`trim`], for a path. One that is not Unicode stays as it is.
pub fn trim_path(path: OsString) -> OsString {
    path.to_str().map(|text| trim(text).into()).unwrap_or(path)
}

/// An environment variable without the spaces around it, unless that leaves nothing.
pub fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).map(trim_path).filter(|value| !value.is_empty())
}

/// A TOML file, without the spaces around its texts. `what` names it, as in "an invite".
///
/// No error quotes the file, which may hold a token.
pub fn read_toml(path: &Path, what: &str) -> Result<Table> {
    let (name, action) = (path.display(), format!("read {what} from"));
    let file = File::open(path).on(&action, path)?;
    let about = file.metadata().on(&action, path)?;
    if about.is_dir() || about.len() > LARGEST_FILE {
        let kind = if about.is_dir() { "a folder" } else { "too large" };
        fail!(Invalid, "{name} is not {what}: it is {kind}; give the path of a TOML file");
    }
    let text = match io::read_to_string(file.take(LARGEST_FILE)) {
        Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
            fail!(Invalid, "{name} is not {what}: it is not text in UTF-8; save it as that")
        }
        text => as_seen(&text.on(&action, path)?),
    };
    let mut table: Table = text.parse().map_err(|cause: toml::de::Error| {
        let before = cause.span().map_or(0, |span| span.start);
        let line = 1 + text.bytes().take(before).filter(|&byte| byte == b'\n').count();
        let curly =
            text.lines().nth(line - 1).is_some_and(|line| line.contains(['“', '”', '‘', '’']));
        let cause = if curly { "quotes must be straight, not curly" } else { cause.message() };
        error!(Invalid, "{name} is not {what}: correct the TOML in line {line} ({cause})")
    })?;
    table.iter_mut().for_each(|(_, value)| trim_texts(value));
    Ok(table)
}

fn trim_texts(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.trim().to_owned(),
        Value::Array(items) => items.iter_mut().for_each(trim_texts),
        Value::Table(table) => table.iter_mut().for_each(|(_, value)| trim_texts(value)),
        _ => {}
    }
}
