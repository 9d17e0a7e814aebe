//! Addresses on a hub: `https://host:port/run`.

use std::fmt;

use fluxline_model::{Result, error, fail, names::RunPath};
use hyper::http::uri::Authority;
use percent_encoding::percent_decode_str;

use crate::typed;

pub const DEFAULT_PORT: u16 = 7433;

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
    pub path: RunPath,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let url = typed::trim(url);
        let Some((_, rest)) = url.split_once("://").filter(|s| s.0.eq_ignore_ascii_case("https"))
        else {
            fail!(Invalid, "{url:?} is not a hub's address; write it as https://host:port/run");
        };
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let malformed =
            || error!(Invalid, "{url:?} has no valid host and port, as in https://home:7433");
        let parsed: Authority = authority.parse().map_err(|_| malformed())?;
        let port = match authority.strip_prefix(parsed.host()) {
            Some("") => DEFAULT_PORT,
            Some(_) => parsed.port_u16().ok_or_else(malformed)?,
            None => return Err(malformed()),
        };
        let host = parsed.host().trim_matches(['[', ']']).to_ascii_lowercase();
        if host.is_empty() {
            return Err(malformed());
        }
        Ok(Self { host, port, path: decode_path(path)? })
    }

    pub fn authority(&self) -> String {
        match self.host.contains(':') {
            true => format!("[{}]:{}", self.host, self.port),
            false => format!("{}:{}", self.host, self.port),
        }
    }

    pub fn is_loopback(&self) -> bool {
        self.host == "localhost"
            || self.host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    }
}

pub(crate) fn decode_path(path: &str) -> Result<RunPath> {
    let decoded = percent_decode_str(path).decode_utf8();
    RunPath::parse(&decoded.map_err(|_| error!(Invalid, "the path {path:?} is not UTF-8"))?)
}

impl fmt::Display for Address {
    /// In a form that parses back to the same address.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "https://{}/{}", self.authority(), self.path.as_str().replace('%', "%25"))
    }
}
