//! Kubeconfigs and credential programs.

use std::fs::{self};
use std::process::Command;

use data_encoding::BASE64;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::cluster::{eventually, text};
use crate::rig::{alone, shared};
use crate::support::run;

use crate::client::*;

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
