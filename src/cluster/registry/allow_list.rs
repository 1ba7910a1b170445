//! Which hosts a look-up may contact.
//!
//! Tenants choose the image, and its registry chooses token URLs and redirects, so none of these
//! URLs is trusted. A *local* address is one that leads to the server itself, or to its node's
//! metadata service.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use url::{Host, Url};

use super::reference::{DOCKER_HUB, canonical_registry};

/// The buckets that Docker Hub redirects to for blobs. They are named in full, since anyone can
/// have another bucket under the same domains.
const DOCKER_HUB_STORES: [&str; 2] = [
    "docker-images-prod.6aa30f8b08e16409b46e0173d6de2f56.r2.cloudflarestorage.com",
    "docker-images-prod.s3.dualstack.us-east-1.amazonaws.com",
];

/// One entry of `--registry-allow`.
#[derive(Clone, Debug)]
pub struct AllowEntry {
    hosts: HostPattern,
    /// `None` allows every port.
    port: Option<u16>,
    /// The entry has `http://` in front, so its hosts are contacted without TLS.
    plain_http: bool,
}

/// The hosts that an entry stands for.
#[derive(Clone, Debug, PartialEq)]
enum HostPattern {
    Any,
    /// The hosts under a domain, which is kept with its leading dot.
    Under(String),
    DockerHub,
    Exactly(Host),
}

impl FromStr for AllowEntry {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "write HOST, HOST:PORT, *.DOMAIN or *, \
            with http:// in front for a registry without TLS";
        let text = text.trim().trim_end_matches('/').to_ascii_lowercase();
        let plain_http = text.starts_with("http://");
        let text = text.trim_start_matches("http://").trim_start_matches("https://");
        // The colons in `[::1]` don't start a port.
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().map_err(|_| FORMS)?)),
            None => (text, None),
        };
        let parse =
            |host: &str| Host::parse(host).ok().filter(|_| !host.contains('*')).ok_or(FORMS);
        let hosts = match host.strip_prefix("*.") {
            Some(domain) => HostPattern::Under(format!(".{}", parse(domain)?)),
            None if host == "*" => HostPattern::Any,
            None if canonical_registry(host) == DOCKER_HUB => HostPattern::DockerHub,
            None => HostPattern::Exactly(parse(host)?),
        };
        Ok(Self { hosts, port, plain_http })
    }
}

impl AllowEntry {
    /// True if the entry gives this very host, and not by a wildcard.
    fn names(&self, host: &Host) -> bool {
        matches!(&self.hosts, HostPattern::Exactly(listed) if listed == host)
    }

    /// True if the entry matches this host and port in any way.
    fn covers(&self, host: &Host, port: Option<u16>) -> bool {
        let is_under = |suffix: &str| matches!(host, Host::Domain(name) if name.ends_with(suffix));
        let covers_host = match &self.hosts {
            HostPattern::Any => true,
            HostPattern::Under(suffix) => is_under(suffix),
            // Docker Hub's tokens and blobs come from other hosts.
            HostPattern::DockerHub => {
                let is_store =
                    matches!(host, Host::Domain(name) if DOCKER_HUB_STORES.contains(&&**name));
                is_under(".docker.io") || is_under(".docker.com") || is_store
            }
            HostPattern::Exactly(_) => self.names(host),
        };
        covers_host && self.port.is_none_or(|listed| Some(listed) == port)
    }
}

/// All entries of `--registry-allow`. An empty list allows every host but the local ones.
#[derive(Debug)]
pub struct AllowList(Vec<AllowEntry>);

impl AllowList {
    pub fn new(mut list: Vec<AllowEntry>) -> Self {
        if list.is_empty() {
            list.push(AllowEntry { hosts: HostPattern::Any, port: None, plain_http: false });
        }
        Self(list)
    }

    /// The entries that let a request go to the URL's host and port.
    ///
    /// No wildcard counts for a local address. Nor does one count for a host that an entry names:
    /// `check_address` lets that name be local without knowing the port, so the port is held here.
    fn entries(&self, url: &Url) -> impl Iterator<Item = &AllowEntry> {
        let host = url.host().map_or(Host::Domain(String::new()), |host| host.to_owned());
        let is_named = self.0.iter().any(|entry| entry.names(&host));
        let by_name_only = is_named || address(&host).is_some_and(is_local);
        let port = url.port_or_known_default();
        self.0
            .iter()
            .filter(move |entry| entry.covers(&host, port) && (!by_name_only || entry.names(&host)))
    }

    /// True if the host is listed with `http://`.
    pub fn allows_plain_http(&self, url: &Url) -> bool {
        self.entries(url).any(|entry| entry.plain_http)
    }

    /// Refuses a URL that may not be contacted, with a message that tells what the list lacks.
    pub fn check_url(&self, url: &Url) -> Result<()> {
        ensure!(
            matches!(url.scheme(), "http" | "https"),
            "the registry points to a URL that is not HTTPS"
        );
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "the registry points to a URL with a user"
        );
        let place = url.authority();
        if self.entries(url).next().is_none() {
            match url.host().and_then(|host| address(&host)).filter(|address| is_local(*address)) {
                Some(_) => bail!(
                    "{place} is a loopback or link-local address, and is not in --registry-allow"
                ),
                None => bail!("{place} is not in --registry-allow"),
            }
        }
        let is_safe = url.scheme() == "https" || self.allows_plain_http(url) || is_loopback(url);
        ensure!(is_safe, "{place} has no TLS, and http://{place} is not in --registry-allow");
        Ok(())
    }

    /// Refuses a local address that the name of a checked URL has resolved to, unless an entry
    /// gives that name or address.
    pub fn check_address(&self, name: &str, resolved: IpAddr) -> Result<()> {
        let is_listed = |entry: &AllowEntry| match &entry.hosts {
            HostPattern::Exactly(Host::Domain(listed)) => listed == name,
            HostPattern::Exactly(listed) => {
                address(listed) == Some(resolved) && entry.port.is_none()
            }
            _ => false,
        };
        ensure!(
            !is_local(resolved) || self.0.iter().any(is_listed),
            "{name} is a loopback or link-local address, and is not in --registry-allow"
        );
        Ok(())
    }
}

pub fn is_loopback(url: &Url) -> bool {
    url.host().is_some_and(|host| {
        host == Host::Domain("localhost") || address(&host).is_some_and(|ip| ip.is_loopback())
    })
}

/// The host's address, unless it is a name.
fn address<S>(host: &Host<S>) -> Option<IpAddr> {
    match host {
        Host::Domain(_) => None,
        Host::Ipv4(address) => Some((*address).into()),
        Host::Ipv6(address) => Some((*address).into()),
    }
}

/// True if an address leads to the server itself, or to its node's metadata service.
fn is_local(address: IpAddr) -> bool {
    // The clouds that have their metadata service outside the link-local ranges.
    const METADATA: [IpAddr; 3] = [
        IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
        IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
        IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
    ];
    if METADATA.contains(&address) {
        return true;
    }
    match address {
        IpAddr::V4(v4) => v4.is_loopback() || v4.is_link_local() || v4.octets()[0] == 0,
        IpAddr::V6(v6) => {
            v6.is_unicast_link_local() || embedded_ipv4(v6).is_some_and(|v4| is_local(v4.into()))
        }
    }
}

/// The IPv4 address inside an IPv6 one that is NAT64, mapped or compatible. The compatible ones
/// include `::` and `::1`.
fn embedded_ipv4(v6: Ipv6Addr) -> Option<Ipv4Addr> {
    let is_nat64 = v6.segments()[..2] == [0x64, 0xff9b];
    if is_nat64 { Some(Ipv4Addr::from_bits(v6.to_bits() as u32)) } else { v6.to_ipv4() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allow_list(list: &str) -> AllowList {
        AllowList::new(list.split_whitespace().map(|entry| entry.parse().unwrap()).collect())
    }

    #[track_caller]
    fn assert_verdicts(list: &str, allowed: &str, refused: &str) {
        for (urls, expected) in [(allowed, true), (refused, false)] {
            for url in urls.split_whitespace() {
                let url =
                    if url.contains("://") { url.to_owned() } else { format!("https://{url}/v2/") };
                assert_eq!(
                    allow_list(list).check_url(&url.parse().unwrap()).is_ok(),
                    expected,
                    "{url} with {list:?}"
                );
            }
        }
    }

    #[test]
    fn local_addresses_are_refused_however_they_are_spelled() {
        let local = "127.0.0.1 127.9.9.9:5000 2130706433 0x7f.1 0.0.0.0 169.254.169.254 \
            100.100.100.200 [::1] [::] [fe80::1] [::ffff:127.0.0.1] [::ffff:169.254.169.254] \
            [64:ff9b::a9fe:a9fe] [fd00:ec2::254]";
        for list in ["", "*"] {
            assert_verdicts(list, "r.example 10.0.0.5:5000 [2001:db8::1]", local);
        }
        assert_verdicts(
            "",
            "",
            "http://r.example/ file:///etc/passwd https://user:word@r.example/",
        );
    }

    #[test]
    fn a_list_allows_only_what_it_names() {
        assert_verdicts(
            "R.example:443 *.corp.example",
            "r.example a.b.corp.example:5000",
            "r.example:444 corp.example xcorp.example",
        );
        assert_verdicts(
            "docker.io",
            "registry-1.docker.io auth.docker.io production.cloudflare.docker.com",
            "notdocker.io",
        );
        assert_verdicts(
            "docker.io",
            "docker-images-prod.s3.dualstack.us-east-1.amazonaws.com \
             docker-images-prod.6aa30f8b08e16409b46e0173d6de2f56.r2.cloudflarestorage.com",
            "mine.s3.dualstack.us-east-1.amazonaws.com \
             docker-images-prod.mine.r2.cloudflarestorage.com",
        );
        assert_verdicts(
            "* 127.0.0.1:5000 [::1]",
            "127.0.0.1:5000 http://127.0.0.1:5000/ [::1]:1",
            "127.0.0.1:8080 127.0.0.2:5000",
        );
        assert_verdicts("* localhost:5000", "localhost:5000 r.example", "localhost:8080");
        assert_verdicts(
            "http://plain.example r.example",
            "http://plain.example/",
            "http://r.example/",
        );
    }

    #[test]
    fn a_name_may_resolve_to_a_local_address_only_if_one_of_them_is_listed() {
        for (list, address, expected) in [
            ("", "10.0.0.5", true),
            ("", "127.0.0.1", false),
            ("*.example", "169.254.169.254", false),
            ("* 127.0.0.1:5000", "127.0.0.1", false),
            ("* 127.0.0.1", "127.0.0.1", true),
            ("r.example:5000", "127.0.0.1", true),
        ] {
            assert_eq!(
                allow_list(list).check_address("r.example", address.parse().unwrap()).is_ok(),
                expected,
                "{list}"
            );
        }
    }

    #[test]
    fn an_entry_that_could_never_match_is_an_error() {
        for entry in ["", "r.example/team", "r.example:port", "r.*.example", "10.0.0.0/8", "a b"] {
            assert!(entry.parse::<AllowEntry>().is_err(), "{entry}");
        }
    }
}
