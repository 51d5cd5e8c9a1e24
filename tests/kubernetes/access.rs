//! How the API server is reached: kubeconfigs, credential programs and proxies.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use data_encoding::BASE64;
use nix::sched::{CloneFlags, setns};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::cluster::{Cluster, eventually, text};
use crate::rig::{Node, Space, alone, shared};
use crate::support::{Call, EXE, Reply, run};

const SERVER: &str = "10.99.0.1:6443";
const EXEC_VERSION: &str = "client.authentication.k8s.io/v1";
const SECRET: &str = "s3cret";

/// A node with a kubeconfig that the test writes. It lies beside `ca.crt`, `node.crt` and `node.key`.
struct Client<'a> {
    cluster: &'a Cluster,
    node: Node<'a>,
}

impl<'a> Client<'a> {
    fn new(cluster: &'a Cluster, name: &'a str) -> Client<'a> {
        let mut node = Space::new(cluster, name).node("a", json!({"pools": "10.50.0.0/16"}));
        let pki = cluster.state().join("pki");
        fs::copy(pki.join("ca.crt"), node.network.path("ca.crt")).unwrap();
        for end in ["crt", "key"] {
            let copy = node.network.path(&format!("node.{end}"));
            fs::copy(pki.join(format!("{}.{end}", node.name)), copy).unwrap();
        }
        node.network.config["ipam"]["kubeconfig"] = json!(node.network.path("kubeconfig"));
        node.network.config["ipam"]["logFile"] = json!(node.network.path("log"));
        let client = Client { cluster, node };
        client.configure(json!({}), key_pair());
        client
    }

    fn path(&self, name: &str) -> PathBuf {
        self.node.network.path(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn configure(&self, mut cluster: Value, user: Value) {
        cluster["server"] = json!(format!("https://{SERVER}"));
        if cluster.get("certificate-authority").is_none() {
            cluster["certificate-authority"] = json!("ca.crt");
        }
        let kubeconfig = json!({
            "current-context": "here",
            "contexts": [{"name": "here", "context": {"cluster": "test", "user": "me"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "me", "user": user}],
        });
        fs::write(self.path("kubeconfig"), kubeconfig.to_string()).unwrap();
    }

    /// Makes a shell script the credential program. It runs in the kubeconfig's folder and adds a
    /// line to `runs`; the file `answer` is an ExecCredential with `status`.
    fn use_program(&self, script: &str, status: Value) {
        let answer =
            json!({"kind": "ExecCredential", "apiVersion": EXEC_VERSION, "status": status});
        fs::write(self.path("answer"), answer.to_string()).unwrap();
        let _ = fs::remove_file(self.path("runs"));
        self.install(
            "program",
            &format!("cd \"${{0%/*}}\"; echo >>runs\n{script}"),
        );
        let exec = json!({
            "apiVersion": EXEC_VERSION,
            "command": "./program",
            "args": ["two words", SECRET],
            "env": [{"name": "FROM_KUBECONFIG", "value": "given"}],
            "interactiveMode": "IfAvailable",
            "provideClusterInfo": true,
        });
        self.configure(json!({}), json!({"exec": exec}));
    }

    fn runs(&self) -> usize {
        self.read("runs").lines().count()
    }

    fn certificate_status(&self) -> Value {
        json!({"clientCertificateData": self.read("node.crt"), "clientKeyData": self.read("node.key")})
    }

    /// The token of a service account with an administrator's rights.
    fn token(&self) -> String {
        let name = self.node.name.as_str();
        let account = format!("--serviceaccount=default:{name}");
        let role = "--clusterrole=cluster-admin";
        let create = |words: &[&str]| self.cluster.kubectl(&[&["create"], words].concat());
        create(&["serviceaccount", name]);
        create(&["clusterrolebinding", name, role, &account]);
        create(&["token", name]).trim().to_owned()
    }

    /// An ADD that has to ask the API server, with no proxy variables but these.
    fn add_with(&self, variables: &[(&str, &str)]) -> Call {
        self.node.reboot();
        // A node's calls drop HTTPS_PROXY, so the variables are set by a program inside them.
        let set = variables.iter().map(|(key, it)| format!(" '{key}={it}'"));
        let unset = "-u NO_PROXY -u no_proxy -u HTTP_PROXY -u http_proxy";
        self.install(
            "plugin",
            &format!("exec env {unset}{} {EXE}", String::from_iter(set)),
        );
        self.node.call("ADD", "pod").exe(self.path("plugin"))
    }

    /// Writes a shell script. Another process does it, since a file cannot be run while the fork of
    /// another test's thread holds it open for writing.
    fn install(&self, name: &str, script: &str) {
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" >"$0"; chmod +x "$0""#;
        run(Command::new("sh").args(["-ec", write, text(&self.path(name)), script]));
    }

    fn add(&self) -> Reply {
        self.add_with(&[]).run()
    }

    #[track_caller]
    fn assert_refused(&self, reply: &Reply, code: u64, words: &str) {
        assert!(reply.refused(code).contains(words), "{reply:#?}");
        let told = format!("{reply:?}{}", self.read("log"));
        assert!(!told.contains(SECRET), "{told}");
    }
}

fn key_pair() -> Value {
    json!({"client-certificate": "node.crt", "client-key": "node.key"})
}

fn is_running(pid: &str) -> bool {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.trim()));
    stat.is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_credential_program_runs_once_and_is_told_what_client_go_tells_it() {
    let cluster = shared();
    let client = Client::new(&cluster, "exec");
    let script = r#"printf '%s\n' "$@" "$FROM_KUBECONFIG" "$CNI_COMMAND" >given
        printf %s "$KUBERNETES_EXEC_INFO" >info; cat answer"#;
    let token = client.token();
    for status in [
        client.certificate_status(),
        json!({"token": token}),
        json!({"token": token, "expirationTimestamp": "2001-01-01T00:00:00Z"}),
    ] {
        client.use_program(script, status);
        client.add().ok();
        assert_eq!(client.runs(), 1);
    }
    assert_eq!(client.read("given"), "two words\ns3cret\ngiven\nADD\n");
    let told = json!({
        "server": format!("https://{SERVER}"),
        "certificate-authority-data": BASE64.encode(client.read("ca.crt").as_bytes()),
    });
    assert_eq!(
        serde_json::from_str::<Value>(&client.read("info")).unwrap(),
        json!({
            "kind": "ExecCredential",
            "apiVersion": EXEC_VERSION,
            "spec": {"interactive": false, "cluster": told},
        })
    );
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_credential_that_expires_during_a_call_is_asked_for_again() {
    let cluster = alone();
    let client = Client::new(&cluster, "expiry");
    let script = r#"test -e asked && when=1hour || when=2seconds; touch asked
        sed "s/EXPIRY/$(date -u -d $when +%FT%T.%NZ)/" answer"#;
    let mut status = client.certificate_status();
    status["expirationTimestamp"] = json!("EXPIRY");
    client.use_program(script, status);
    let delay = "strace -f -o /dev/null -e connect -e inject=connect:delay_enter=2s:when=1";
    client.add_with(&[]).wrapper(delay.split(' ')).run().ok();
    assert_eq!(client.runs(), 2);
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn an_agent_that_a_credential_program_leaves_running_does_not_hold_the_call() {
    let cluster = shared();
    let client = Client::new(&cluster, "agent");
    let script = "echo s3cret >&2; streams=$(readlink /proc/$$/fd/0 /proc/$$/fd/2)
        echo $streams >streams; sleep 30 & echo $! >agent; cat answer";
    client.use_program(script, client.certificate_status());
    // This reads both of the plugin's streams to their end, as a runtime does.
    let reply = client.add();
    let agent = client.read("agent");
    assert!(is_running(&agent), "the call waited for the agent");
    kill(
        Pid::from_raw(agent.trim().parse().unwrap()),
        Signal::SIGKILL,
    )
    .unwrap();
    assert!(!reply.ok().stderr.contains(SECRET));
    assert_eq!(client.read("streams"), "/dev/null /dev/null\n");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_credential_program_that_hangs_is_ended_with_its_children() {
    let cluster = alone();
    let mut client = Client::new(&cluster, "hang");
    client.add().ok();
    let script = "trap '' TERM; sleep 60 & echo $$ $! >pids; wait; touch finished";
    client.use_program(script, json!({}));
    // The refresh that is now due has one second, after which the ADD goes by what it knows.
    client.node.pass_seconds(31);
    client.node.call("ADD", "next").run().ok();
    let pids = client.read("pids");
    assert_eq!(pids.split(' ').count(), 2);
    eventually("both have ended", || {
        (!pids.split(' ').any(is_running)).then_some(())
    });
    assert!(!client.path("finished").exists());
    assert!(
        client
            .read("log")
            .contains("waiting for credential program")
    );
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_bad_answer_of_a_credential_program_is_explained_but_never_shown() {
    let cluster = shared();
    let client = Client::new(&cluster, "answer");
    let mut cut_key = client.certificate_status();
    cut_key["clientKeyData"] = json!("-----BEGIN s3cret\n");
    let token = json!({"token": SECRET});
    for (script, status, words) in [
        ("cat answer; cat answer >&2; exit 3", &token, "status: 3"),
        ("echo s3cret", &token, "did not print an ExecCredential"),
        ("yes s3cret", &token, "more than 1 MiB"),
        ("cat answer", &json!({"token": "s3cret\nb"}), "one line"),
        ("cat answer", &json!({"clientKeyData": SECRET}), "only one"),
        ("cat answer", &cut_key, "not valid PEM"),
    ] {
        client.use_program(script, status.clone());
        client.assert_refused(&client.add(), 7, words);
        assert_eq!(client.runs(), 1, "{script}");
    }
    fs::remove_file(client.path("program")).unwrap();
    client.assert_refused(&client.add(), 7, "cannot be run");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn an_auth_providers_command_is_run_like_a_credential_program() {
    let cluster = shared();
    let client = Client::new(&cluster, "provider");
    let config = json!({
        "cmd-path": client.path("program"),
        "cmd-args": "answer",
        "token-key": "{.status.token}",
    });
    let user = json!({"auth-provider": {"name": "gcp", "config": config}});
    client.use_program(r#"cat "$1""#, json!({"token": client.token()}));
    client.configure(json!({}), user.clone());
    client.add().ok();
    assert_eq!(client.runs(), 1);

    client.use_program("yes s3cret", json!({}));
    client.configure(json!({}), user);
    client.assert_refused(&client.add(), 7, "more than 1 MiB");
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_kubeconfigs_files_are_found_beside_it_in_any_of_their_forms() {
    let cluster = shared();
    let client = Client::new(&cluster, "beside");
    let both = client.read("node.crt") + &client.read("node.key");
    fs::write(client.path("both.pem"), both).unwrap();
    fs::write(client.path("token"), client.token() + "\n").unwrap();
    for user in [
        key_pair(),
        json!({"client-certificate": "both.pem", "client-key": "both.pem"}),
        json!({"tokenFile": "token", "token": "", "client-key": ""}),
    ] {
        client.configure(json!({}), user);
        client.add().ok();
    }
    let kubeconfig = format!("\u{feff}{}", client.read("kubeconfig"));
    let utf16 = kubeconfig.encode_utf16().flat_map(u16::to_le_bytes);
    for bytes in [kubeconfig.as_bytes().to_vec(), utf16.collect()] {
        fs::write(client.path("kubeconfig"), bytes).unwrap();
        client.add().ok();
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_kubeconfig_or_a_file_that_it_names_is_refused_past_one_mebibyte() {
    let cluster = shared();
    let mut client = Client::new(&cluster, "large");
    let refused = |client: &Client, what: &str| {
        // Should the bound be lost, this spares the machine's memory.
        let call = client
            .add_with(&[])
            .wrapper(["prlimit", "--data=500000000"]);
        let words = format!(r#"{what} "/dev/zero" is larger than 1 MiB"#);
        client.assert_refused(&call.run(), 7, &words);
    };
    let mut padded = client.read("kubeconfig") + "\n#";
    padded += &"x".repeat((1 << 20) - padded.len());
    fs::write(client.path("kubeconfig"), &padded).unwrap();
    client.add().ok();
    fs::write(client.path("kubeconfig"), padded + "x").unwrap();
    client.assert_refused(&client.add(), 7, "larger than 1 MiB");

    client.configure(json!({"certificate-authority": "/dev/zero"}), key_pair());
    refused(&client, "certificate authority");
    for (key, what) in [
        ("client-certificate", "client certificate"),
        ("client-key", "client key"),
        ("tokenFile", "token file"),
    ] {
        let mut user = key_pair();
        user[key] = json!("/dev/zero");
        client.configure(json!({}), user);
        refused(&client, what);
    }
    client.node.network.config["ipam"]["kubeconfig"] = json!("/dev/zero");
    refused(&client, "kubeconfig");

    client.node.network.config["ipam"]["kubeconfig"] = Value::Null;
    let policy = json!({
        "k8s_api_root": format!("https://{SERVER}"),
        "k8s_certificate_authority": client.path("ca.crt"),
        "k8s_client_certificate": client.path("node.crt"),
        "k8s_client_key": client.path("node.key"),
    });
    client.node.network.config["policy"] = policy.clone();
    client.node.network.config["ipam"]["ledger"] = json!("kubernetes");
    client.add().ok();
    for what in ["certificate authority", "client certificate", "client key"] {
        let config = &mut client.node.network.config;
        config["policy"] = policy.clone();
        config["policy"][format!("k8s_{}", what.replace(' ', "_"))] = json!("/dev/zero");
        refused(&client, what);
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn a_fifo_in_place_of_a_file_holds_a_call_only_until_its_deadline() {
    let cluster = alone();
    let mut client = Client::new(&cluster, "fifo");
    client.add().ok();
    for name in ["node.key", "ca.crt", "kubeconfig"] {
        fs::remove_file(client.path(name)).unwrap();
        run(Command::new("mkfifo").arg(client.path(name)));
        client.node.pass_seconds(120);
        let call = client.node.call("ADD", name).wrapper(["timeout", "60"]);
        call.run().ok();
        let log = client.read("log");
        let tells =
            |line: &str| line.contains("time ran out") && line.contains(&format!("/{name}"));
        assert!(log.lines().any(tells), "{log}");
    }
}

#[test]
#[ignore = "needs root and kube-apiserver"]
fn connections_to_the_api_server_do_not_wait_to_fill_a_packet() {
    let cluster = shared();
    let client = Client::new(&cluster, "nodelay");
    let trace = client.path("trace");
    let strace = [
        "strace",
        "-f",
        "-e",
        "connect,setsockopt",
        "-o",
        text(&trace),
    ];
    client.add_with(&[]).wrapper(strace).run().ok();
    let trace = client.read("trace");
    let connections = trace.matches("htons(6443)").count();
    assert!(connections > 0, "{trace}");
    assert_eq!(trace.matches("TCP_NODELAY, [1]").count(), connections);
}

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
