//! Reaching the API server through a proxy.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use data_encoding::BASE64;
use nix::sched::{CloneFlags, setns};
use serde_json::json;

use crate::cluster::Cluster;
use crate::rig::shared;

use crate::client::*;

/// Speaks HTTP's CONNECT and SOCKS5 on the control plane's loopback, and leads only to `SERVER`.
struct Proxy {
    address: String,
    /// For each tunnel, the login that it came with.
    logins: Receiver<String>,
}

impl Proxy {
    fn start(cluster: &Cluster) -> Proxy {
        let netns = format!("/proc/{}/ns/net", cluster.run(&["pid", "cp"]).trim());
        let (sender, logins) = mpsc::channel();
        thread::spawn(move || {
            setns(File::open(netns).unwrap(), CloneFlags::CLONE_NEWNET).unwrap();
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let address = listener.local_addr().unwrap();
            sender.send(address.to_string()).unwrap();
            for client in listener.incoming().flatten() {
                let sender = sender.clone();
                thread::spawn(move || Proxy::serve(&client, &sender));
            }
        });
        let address = logins.recv().unwrap();
        Proxy { address, logins }
    }

    fn serve(client: &TcpStream, logins: &Sender<String>) -> io::Result<()> {
        let mut first = [0];
        client.peek(&mut first)?;
        let login = match first {
            [5] => Proxy::greet_socks(client)?,
            _ => Proxy::greet_http(client)?,
        };
        logins.send(login).unwrap();
        let server = TcpStream::connect(SERVER)?;
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &server, &mut { client }));
            let _ = io::copy(&mut { client }, &mut &server);
            server.shutdown(Shutdown::Both)
        })
    }

    /// Turns away the user "stranger".
    fn greet_http(mut client: &TcpStream) -> io::Result<String> {
        let lines = BufReader::new(client).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        assert_eq!(head[0], format!("CONNECT {SERVER} HTTP/1.1"));
        let header = "Proxy-Authorization: Basic ";
        let encoded = head.iter().find_map(|line| line.strip_prefix(header));
        let login = BASE64.decode(encoded.unwrap_or_default().as_bytes());
        let login = String::from_utf8(login.unwrap()).unwrap();
        if login.starts_with("stranger:") {
            client.write_all(b"HTTP/1.1 407 Who are you\r\n\r\n")?;
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        Ok(login)
    }

    /// Insists on a login.
    fn greet_socks(mut client: &TcpStream) -> io::Result<String> {
        let bytes = |count: u8| {
            let mut bytes = vec![0; count.into()];
            { client }.read_exact(&mut bytes).map(|()| bytes)
        };
        let _methods = bytes(bytes(2)?[1])?;
        { client }.write_all(&[5, 2])?;
        let (user, password) = (bytes(bytes(2)?[1])?, bytes(bytes(1)?[0])?);
        { client }.write_all(&[1, 0])?;
        assert_eq!(bytes(10)?[4..8], [10, 99, 0, 1]);
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        Ok(String::from_utf8([user, password].join(&b':')).unwrap())
    }

    /// The login of the last tunnel since this was last asked; `None` if there was no tunnel.
    fn used(&self) -> Option<String> {
        self.logins.try_iter().last()
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn the_proxy_is_used_exactly_when_the_kubelet_would_use_it() {
    let cluster = shared();
    let (client, proxy) = (Client::new(&cluster, "proxy"), Proxy::start(&cluster));
    let url = format!("http://{}", proxy.address);
    let https = ("HTTPS_PROXY", url.as_str());
    for (variables, used) in [
        (vec![], false),
        (vec![https], true),
        (vec![("https_proxy", proxy.address.as_str())], true),
        (vec![("HTTP_PROXY", &url), ("ALL_PROXY", &url)], false),
        (
            vec![https, ("NO_PROXY", "localhost,node1,,127.0.0.1,svc")],
            true,
        ),
        (vec![https, ("NO_PROXY", "localhost,,10.99.0.1,svc")], false),
        (vec![https, ("no_proxy", "fd00::/8, 10.99.0.0/24")], false),
        (vec![https, ("NO_PROXY", SERVER)], false),
        (vec![https, ("NO_PROXY", "10.99.0.1:443")], true),
        (vec![https, ("NO_PROXY", "*")], false),
    ] {
        client.add_with(&variables).run().ok();
        assert_eq!(proxy.used().is_some(), used, "{variables:?}");
    }

    let own = format!("http://own:pw@{}", proxy.address);
    client.configure(json!({"proxy-url": own}), key_pair());
    client.add_with(&[https, ("NO_PROXY", "*")]).run().ok();
    assert_eq!(proxy.used().unwrap(), "own:pw");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_proxys_password_reaches_the_proxy_and_no_message() {
    let cluster = shared();
    let (client, proxy) = (Client::new(&cluster, "login"), Proxy::start(&cluster));
    let add = |start: &str| {
        let url = format!("{start}@{}", proxy.address);
        client.add_with(&[("HTTPS_PROXY", &url)]).run()
    };
    for scheme in ["http", "socks5"] {
        add(&format!("{scheme}://me:s3cret%2F")).ok();
        assert_eq!(proxy.used().unwrap(), "me:s3cret/");
    }
    client.assert_refused(&add("http://stranger:s3cret"), 11, "proxy auth");
    client.assert_refused(&add("ftp://me:s3cret"), 7, "HTTPS_PROXY is not");
    client.assert_refused(&add("http://me:s3cret/"), 7, "HTTPS_PROXY is not");
}
