//! Which proxy leads to the API server, by the rules of Go's `httpproxy` that the kubelet follows.
//!
//! The matchers of `kube` and `hyper-util` differ from Go's over ports, leading dots, `*` and
//! loopback. A node whose kubelet works must not fail here.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

use super::error::{ApiError, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http,
    Https,
    Socks5,
}

/// Not `Debug`: it may hold a password.
pub struct Proxy {
    pub protocol: Protocol,
    /// Without the login, so that no library's error can show it.
    pub address: Uri,
    /// A user and a password.
    pub login: Option<(Vec<u8>, Vec<u8>)>,
}

/// `proxy_url` is the kubeconfig's, which admits no exceptions. `variable` reads the environment.
pub fn choose(
    server: &Uri,
    proxy_url: Option<&str>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Proxy>> {
    if let Some(url) = proxy_url {
        return parse("the kubeconfig's proxy-url", url).map(Some);
    }
    let first_set = |names: [&'static str; 2]| {
        let set = |name| Some((name, variable(name).filter(|value| !value.is_empty())?));
        names.into_iter().find_map(set)
    };
    let (names, default_port) = match server.scheme_str() {
        Some("http") => (["HTTP_PROXY", "http_proxy"], 80),
        _ => (["HTTPS_PROXY", "https_proxy"], 443),
    };
    let Some((name, url)) = first_set(names) else {
        return Ok(None);
    };
    let (_, exceptions) = first_set(["NO_PROXY", "no_proxy"]).unwrap_or_default();
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = server.port_u16().unwrap_or(default_port);
    if is_direct(&host.to_lowercase(), port, &exceptions.to_lowercase()) {
        return Ok(None);
    }
    parse(name, &url).map(Some)
}

fn is_direct(host: &str, port: u16, exceptions: &str) -> bool {
    let is_loopback = host == "localhost" || ip(host).is_some_and(|ip| ip.is_loopback());
    let mut entries = exceptions.split(',').map(str::trim);
    is_loopback || entries.any(|entry| covers(entry, host, port))
}

/// An entry that makes no sense covers nothing.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    if let Some(network) = cidr(entry) {
        return ip(host).is_some_and(|ip| network.contains(&ip));
    }
    let (name, only_port) = split_port(entry);
    if name.is_empty() || !(only_port.is_empty() || only_port == port.to_string()) {
        return false;
    }
    if ip(name).is_some() || ip(host).is_some() {
        return ip(name) == ip(host);
    }
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(parent) => host.ends_with(&format!(".{parent}")),
        None => host == name || host.ends_with(&format!(".{name}")),
    }
}

/// Kubernetes adds one thing to Go's rules: a CIDR's numbers may have leading zeros.
fn cidr(entry: &str) -> Option<IpNet> {
    let (address, length) = entry.split_once('/')?;
    let octets: Option<Vec<u8>> = address.split('.').map(|it| it.parse().ok()).collect();
    let address = match octets.as_deref() {
        Some(&[a, b, c, d]) => IpAddr::from([a, b, c, d]),
        _ => address.parse().ok()?,
    };
    IpNet::new(address, length.parse().ok()?).ok()
}

fn ip(text: &str) -> Option<IpAddr> {
    text.parse().ok().map(|ip: IpAddr| ip.to_canonical())
}

/// `host:port` or `[host]:port`. Anything else is all host, with an empty port.
fn split_port(text: &str) -> (&str, &str) {
    let split = match text.strip_prefix('[') {
        Some(rest) => rest.split_once("]:"),
        None => text.split_once(':').filter(|(_, port)| !port.contains(':')),
    };
    split.unwrap_or((text, ""))
}

/// A message names `source` and never `url`, which may hold a password.
fn parse(source: &str, url: &str) -> Result<Proxy> {
    let unusable = || {
        ApiError::Access(format!(
            "{source} is not the URL of an http, https or socks5 proxy"
        ))
    };
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
    let (protocol, scheme, default_port) = match scheme.to_lowercase().as_str() {
        "http" => (Protocol::Http, "http", 80),
        "https" => (Protocol::Https, "https", 443),
        "socks5" | "socks5h" => (Protocol::Socks5, "socks5", 1080),
        _ => return Err(unusable()),
    };
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let (login, endpoint) = match authority.rsplit_once('@') {
        Some((login, endpoint)) => (Some(login), endpoint),
        None => (None, authority),
    };
    let (host, port) = match endpoint.rsplit_once(':') {
        Some((host, "")) => (host, default_port),
        Some((host, port)) if !port.ends_with(']') => {
            (host, port.parse::<u16>().map_err(|_| unusable())?)
        }
        _ => (endpoint, default_port),
    };
    if host.is_empty() {
        return Err(unusable());
    }
    let address = format!("{scheme}://{host}:{port}");
    let decode = |text| percent_decode_str(text).collect();
    let login = login.map(|login| login.split_once(':').unwrap_or((login, "")));
    Ok(Proxy {
        protocol,
        address: address.parse().map_err(|_| unusable())?,
        login: login.map(|(user, password)| (decode(user), decode(password))),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The proxy's host, or "direct".
    fn chosen(server: &str, proxy_url: Option<&str>, variables: &[(&str, &str)]) -> String {
        let variable = |name: &str| {
            let found = variables.iter().find(|(key, _)| *key == name);
            found.map(|(_, value)| value.to_string())
        };
        match choose(&server.parse().unwrap(), proxy_url, variable).unwrap() {
            Some(proxy) => proxy.address.host().unwrap().to_owned(),
            None => "direct".to_owned(),
        }
    }

    #[test]
    fn no_proxy_means_what_it_means_to_go() {
        for (server, no_proxy, expected) in [
            ("localhost:6443", "", "direct"),
            ("127.8.0.1:6443", "", "direct"),
            ("[::1]:6443", "", "direct"),
            ("[::ffff:127.0.0.1]", "", "direct"),
            ("10.0.0.1", "", "proxy"),
            ("10.0.0.1", "*", "direct"),
            ("api.test", "a, * ,b", "direct"),
            ("api.test", "*:443", "proxy"),
            ("node1:6443", "localhost,node1,,127.0.0.1,svc", "direct"),
            ("node2:6443", "localhost,node1,,127.0.0.1,svc", "proxy"),
            ("api.test.", ",,:443", "proxy"),
            ("10.0.0.1", "10.0.0.1", "direct"),
            ("10.0.0.1", "::ffff:10.0.0.1", "direct"),
            ("10.0.0.11", "10.0.0.1", "proxy"),
            ("10.0.0.1", "0.0.1,.1,10.*", "proxy"),
            ("10.0.0.1", "10.0.0.1:443", "direct"),
            ("10.0.0.1:6443", "10.0.0.1:443", "proxy"),
            ("10.0.0.1:6443", "10.0.0.1:", "direct"),
            ("10.0.0.1", "bad/99,[, 10.0.0.9/8", "direct"),
            ("10.0.0.1", "010.0.0.0/8", "direct"),
            ("10.0.0.1", "10.0.1.0/24,::/0", "proxy"),
            ("api.test", "0.0.0.0/0", "proxy"),
            ("[fd00::1]:6443", "FD00:0::1", "direct"),
            ("[fd00::1]:6443", "fd00::/64", "direct"),
            ("[fd00::1]:6443", "[fd00::1]:6443", "direct"),
            ("[fd00::1]:6443", "[fd00::1]:443", "proxy"),
            ("[fd00::1]:6443", "[fd00::1]", "proxy"),
            ("API.test", "api.TEST", "direct"),
            ("a.api.test", "api.test", "direct"),
            ("myapi.test", "api.test", "proxy"),
            ("a.api.test", ".api.test", "direct"),
            ("api.test", ".api.test", "proxy"),
            ("a.api.test", "*.api.test", "direct"),
            ("api.test", "*.api.test", "proxy"),
            ("a.api.test:6443", "api.test:6443", "direct"),
            ("api.test", "api.test:6443", "proxy"),
            ("api.test", "https://api.test", "proxy"),
            ("api.test", "other api.test", "proxy"),
        ] {
            let variables = [("HTTPS_PROXY", "proxy"), ("NO_PROXY", no_proxy)];
            let found = chosen(&format!("https://{server}"), None, &variables);
            assert_eq!(found, expected, "{server} with NO_PROXY={no_proxy}");
        }
    }

    #[test]
    fn the_servers_scheme_picks_the_variable_and_upper_case_wins_unless_empty() {
        let (upper, lower) = (("HTTPS_PROXY", "upper"), ("https_proxy", "lower"));
        for (scheme, variables, expected) in [
            ("https", vec![upper, lower], "upper"),
            ("https", vec![("HTTPS_PROXY", ""), lower], "lower"),
            ("https", vec![("HTTP_PROXY", "plain")], "direct"),
            ("https", vec![("ALL_PROXY", "all")], "direct"),
            ("http", vec![upper], "direct"),
            ("http", vec![upper, ("http_proxy", "plain")], "plain"),
            ("https", vec![upper, ("no_proxy", "*")], "direct"),
            (
                "https",
                vec![upper, ("NO_PROXY", "x"), ("no_proxy", "*")],
                "upper",
            ),
            (
                "https",
                vec![("HTTPS_PROXY", "ftp://bad"), ("NO_PROXY", "*")],
                "direct",
            ),
        ] {
            let found = chosen(&format!("{scheme}://api.test"), None, &variables);
            assert_eq!(found, expected, "{scheme} with {variables:?}");
        }
    }

    #[test]
    fn a_kubeconfigs_proxy_wins_even_for_loopback() {
        let variables = [("HTTPS_PROXY", "other"), ("NO_PROXY", "*")];
        let found = chosen("https://localhost", Some("http://own"), &variables);
        assert_eq!(found, "own");
    }

    #[test]
    fn a_proxys_url_may_leave_out_the_scheme_and_the_port() {
        for (url, expected) in [
            ("p.test", Some("http://p.test:80/")),
            ("p.test:3128", Some("http://p.test:3128/")),
            ("u:pw@10.0.0.1:3128", Some("http://10.0.0.1:3128/")),
            ("[fd00::1]", Some("http://[fd00::1]:80/")),
            ("http://[fd00::1]:3128/", Some("http://[fd00::1]:3128/")),
            ("HTTPS://p.test/path", Some("https://p.test:443/")),
            ("socks5h://p.test", Some("socks5://p.test:1080/")),
            ("ftp://p.test", None),
            ("http://", None),
            ("http://p.test:port", None),
            ("http://p test", None),
        ] {
            let address = parse("", url).ok().map(|proxy| proxy.address.to_string());
            assert_eq!(address.as_deref(), expected, "{url}");
        }
    }

    #[test]
    fn a_proxys_password_may_hold_any_character() {
        let login = parse("", "http://me:a@b:%2F@p.test").unwrap().login;
        assert_eq!(login, Some((b"me".into(), b"a@b:/".into())));
    }
}
