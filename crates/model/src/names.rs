//! Names that become folders under a hub's root.

use crate::{Result, fail};

pub const MAX_PART_BYTES: usize = 200;
pub const MAX_PARTS: usize = 16;

/// Accepts a name that is one ordinary, visible folder on every system.
pub fn validate_part(part: &str) -> Result<()> {
    let forbidden = |c: char| c.is_control() || c == '/' || c == '\\';
    if part.is_empty()
        || part.len() > MAX_PART_BYTES
        || part.starts_with('.')
        || part.contains(forbidden)
    {
        fail!(
            Invalid,
            "{:?} cannot name a folder: use 1 to {MAX_PART_BYTES} bytes, with no leading dot, \
             slash, backslash or control character",
            part.chars().take(60).collect::<String>()
        );
    }
    Ok(())
}

/// A validated path below a hub's root; empty for the root itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RunPath(String);

impl RunPath {
    pub fn parse(path: &str) -> Result<Self> {
        let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
        if parts.len() > MAX_PARTS {
            fail!(Invalid, "a run's path is limited to {MAX_PARTS} folders");
        }
        parts.iter().try_for_each(|part| validate_part(part))?;
        Ok(Self(parts.join("/")))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this is `prefix` or lies below it. Whole folder names are compared.
    pub fn is_within(&self, prefix: &Self) -> bool {
        std::path::Path::new(&self.0).starts_with(&prefix.0)
    }
}

impl std::fmt::Display for RunPath {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "/{}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_cannot_leave_the_root_or_name_hidden_folders() {
        for path in ["..", "a/../b", ".fluxline/tokens", "a\\b", "a\0", "a/./b"] {
            assert!(RunPath::parse(path).is_err(), "{path}");
        }
        assert_eq!(RunPath::parse("//etc/run 1/").unwrap().as_str(), "etc/run 1");
    }

    #[test]
    fn a_prefix_covers_whole_folders_only() {
        let path = |text| RunPath::parse(text).unwrap();
        assert!(path("gtc/run1").is_within(&path("gtc")));
        assert!(path("gtc").is_within(&path("")));
        assert!(!path("gtc2/run1").is_within(&path("gtc")));
    }
}
