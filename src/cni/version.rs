use std::fmt;

use super::failure::Failure;
use super::verb::Verb;
use crate::config::{Config, ConfigError, Field, excerpt};

/// A version of the CNI specification. The names happen to sort in order.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Version(&'static str);

impl Version {
    pub const ALL: [&str; 7] = [
        "0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0",
    ];
    pub const LATEST: Version = Version("1.1.0");

    pub fn read(root: &Field, verb: Verb) -> Result<Version, Failure> {
        let given = root.optional("cniVersion", Field::text)?.unwrap_or("0.1.0");
        let version = Version::ALL
            .into_iter()
            .find(|known| *known == given)
            .ok_or_else(|| {
                let (given, known) = (excerpt(given), Version::ALL.join(", "));
                Failure::Version(format!(
                    "the configuration has {given:?}; the plugin supports {known}"
                ))
            })?;
        let since = match verb {
            Verb::Check => "0.4.0",
            Verb::Gc | Verb::Status => "1.1.0",
            Verb::Add | Verb::Del | Verb::Version => "0.1.0",
        };
        if version < since {
            return Err(Failure::Version(format!(
                "{verb} needs {since} or later, not {version}"
            )));
        }
        Ok(Version(version))
    }

    /// The version in which an ADD of this configuration would be answered.
    pub fn of_add(root: &Field, config: &Config) -> Result<Version, Failure> {
        let version = Version::read(root, Verb::Add)?;
        version.check_fits(config)?;
        Ok(version)
    }

    /// Fails if a result of this version has no room for what `config` gives.
    pub fn check_fits(self, config: &Config) -> Result<(), ConfigError> {
        if !self.lists_addresses() && config.several_of_a_family {
            return Err(ConfigError::SeveralOfAFamily(self.0));
        }
        Ok(())
    }

    /// Whether a result has `ips` rather than `ip4` and `ip6`.
    pub fn lists_addresses(self) -> bool {
        self >= Version("0.3.0")
    }

    /// Whether each of `ips` says its family.
    pub fn names_families(self) -> bool {
        self < Version("1.0.0")
    }

    pub fn name(self) -> &'static str {
        self.0
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}
