//! What the admin says about the cluster's network, and about what a tenant may reach on it.

use std::{fmt, net::IpAddr, num::NonZeroU16, str::FromStr};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    checked::{Invalid, text_form},
    names::Namespace,
};

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkSettings {
    /// The addresses of the pods' DNS resolvers. Default: those that the kubelet gives them.
    pub dns: Vec<IpAddr>,
    /// Public ranges that are the cluster's own, which `egress: internet` leaves out. It opens IPv6 only if this
    /// lists an IPv6 range.
    pub private: Vec<Cidr>,
}

/// A range of addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cidr(pub IpNet);

impl FromStr for Cidr {
    type Err = Invalid;

    /// Refuses `10.8.0.5/16`, which could mean one address or the whole range.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |rule: String| Invalid::new(text, "a range of addresses", rule);
        match text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            Ok(range) if range == range.trunc() => Ok(Self(range)),
            Ok(range) => Err(invalid(format!("write {} for the range, or {} alone", range.trunc(), range.addr()))),
            Err(_) => Err(invalid("write it as in 10.8.0.0/24, or give one address".to_owned())),
        }
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

text_form!(Cidr, { "type": "string", "examples": ["10.8.0.0/24"] });

/// Something that a tenant's functions may connect to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "AllowSpec")]
#[schemars(with = "AllowSpec")]
pub struct Allow {
    #[serde(flatten)]
    pub to: Destination,
    pub port: Option<NonZeroU16>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Destination {
    Namespace(Namespace),
    Cidr(Cidr),
}

/// A `namespace` or a `cidr` that functions may connect to.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AllowSpec {
    namespace: Option<Namespace>,
    /// Addresses outside the cluster, such as those of a managed database.
    cidr: Option<Cidr>,
    /// The TCP port; in a namespace, that of the pods. Default: all.
    port: Option<NonZeroU16>,
}

impl TryFrom<AllowSpec> for Allow {
    type Error = &'static str;

    fn try_from(AllowSpec { namespace, cidr, port }: AllowSpec) -> Result<Self, Self::Error> {
        match (namespace, cidr) {
            (Some(namespace), None) => Ok(Self { to: Destination::Namespace(namespace), port }),
            (None, Some(cidr)) => Ok(Self { to: Destination::Cidr(cidr), port }),
            _ => Err("each entry of `allow` has either a `namespace` or a `cidr`"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_exact_or_refused() {
        let parsed = |text: &str| text.parse::<Cidr>().map(|it| it.to_string()).map_err(|it| it.to_string());
        assert_eq!(parsed("10.8.0.5").unwrap(), "10.8.0.5/32");
        assert_eq!(parsed("2001:DB8::/48").unwrap(), "2001:db8::/48");
        assert!(parsed("10.8.0.5/16").unwrap_err().contains("write 10.8.0.0/16 for the range, or 10.8.0.5 alone"));
        assert!(parsed("db.example.com").is_err());
    }
}
