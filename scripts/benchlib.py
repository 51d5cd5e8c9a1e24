"""What the benchmarks on a real API server share."""

import http.client
import json
import os
import ssl
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
CLAIMS = "/apis/block-ipam.io/v1/blockclaims"


def cluster(*args: str, stdin: bytes = b"") -> str:
    command = [str(ROOT / "scripts/cluster"), *args]
    done = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True)
    return done.stdout.decode().strip()


class Admin:
    """One connection to the API server."""

    def __init__(self, state: Path) -> None:
        tls = ssl.create_default_context(cafile=state / "pki/ca.crt")
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the test CA has no key usage
        tls.load_cert_chain(state / "pki/admin.crt", state / "pki/admin.key")
        self.connection = http.client.HTTPSConnection("10.99.0.1", 6443, context=tls)

    def request(self, method: str, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body)
        self.connection.request(
            method, path, data, {"Content-Type": "application/json"}
        )
        response = self.connection.getresponse()
        answer = json.load(response)
        if response.status >= 300:
            sys.exit(f"{method} {path}: {answer}")
        return answer


def add_node(state: Path, name: str) -> str:
    """Returns the kubeconfig of its kubelet."""
    status = {"addresses": [{"type": "InternalIP", "address": "10.99.0.11"}]}
    node = {"metadata": {"name": name}, "status": status}
    Admin(state).request("POST", "/api/v1/nodes", node)
    return cluster("user", name, f"/O=system:nodes/CN=system:node:{name}")


def on_a_cluster(measure: Callable[[str, Path], None], usage: str | None) -> None:
    """Gives `measure` the executable and the state folder of a throw-away cluster that has our
    manifests. For that the script runs again, in the control plane's network namespace."""
    if sys.argv[1:2] == ["--on-the-network"]:
        measure(sys.argv[2], Path(os.environ["CLUSTER_STATE"]))
        return
    if sys.argv[1:]:
        sys.exit(usage)
    if not os.environ.get("BENCH_OURS"):
        subprocess.run(["cargo", "build", "-r", "--locked"], cwd=ROOT, check=True)
    executable = os.path.abspath(
        os.environ.get("BENCH_OURS") or ROOT / "target/release/block-ipam"
    )
    with tempfile.TemporaryDirectory(prefix="block-ipam-", dir="/var/tmp") as scratch:
        os.environ["CLUSTER_STATE"] = f"{scratch}/cluster"
        try:
            cluster("up", "0")
            manifests = subprocess.check_output([executable, "manifests"])
            cluster("kubectl", "apply", "-f", "-", stdin=manifests)
            cluster("kubectl", "wait", "--for", "condition=Established", "crd", "--all")
            print(
                cluster("exec", "cp", "etcd", "--version").splitlines()[0],
                end="\n\n",
                flush=True,
            )
            enter = ["nsenter", "--net", "--target", cluster("pid", "cp")]
            inner = [sys.executable, sys.argv[0], "--on-the-network", executable]
            direct = {**os.environ, "NO_PROXY": "*", "no_proxy": "*"}
            sys.exit(
                subprocess.run([*enter, *inner], env=direct, check=False).returncode
            )
        finally:
            cluster("down")
