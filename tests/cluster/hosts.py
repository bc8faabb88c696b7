"""Simulated hosts, each with separate network, PID, UTS and mount namespaces, a home directory and sshd."""

import itertools
import os
import shlex
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.cluster.launcher import ROOT
from tests.helpers import wait_until

HOME = "/mnt/home"
_link_counter = itertools.count()
_BOOT_SCRIPT = """
set -e
mount --bind {disk} /mnt; mount --bind /mnt/passwd /etc/passwd; mount --bind /mnt/hosts /etc/hosts
mount -t tmpfs none /run; mkdir /run/sshd; hostname {name}; ip link set lo up
until ip link show {link} >/dev/null 2>&1; do sleep 0.05; done
ip address add {address}/24 dev {link}; ip link set {link} up; ip route add default dev {link}
/usr/sbin/sshd -D -e -f /dev/null -h {key} -o AuthorizedKeysFile={key}.pub -o StrictModes=no -o UsePAM=no \
  -o PasswordAuthentication=no
exit
"""


def require_isolation():
    """Exit unless PID 1 is the test runner, so that `ray stop` cannot reach unrelated processes."""
    if "pytest" not in (init_command := " ".join(psutil.Process(1).cmdline())) and "soak" not in init_command:
        raise SystemExit("run these through `make test-cluster` or `make soak`")


def _run_ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)


class Network:
    """A network bridge without an external route."""

    def __init__(self, directory, number):
        self.directory = directory
        self.prefix = f"10.77.{number}"
        self.bridge = f"bridge{number}"
        self.hosts = []
        self.key = directory / "key"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.key], check=True)
        _run_ip(f"link add {self.bridge} type bridge")
        _run_ip(f"address add {self.prefix}.1/24 dev {self.bridge}")
        _run_ip(f"link set {self.bridge} up")

    def add_host(self, name):
        self.hosts.append(Host(self, name, f"{self.prefix}.{len(self.hosts) + 2}"))
        return self.hosts[-1]

    def close(self):
        for host in self.hosts:
            host.kill()
        _run_ip(f"link delete {self.bridge}")


class Host:
    def __init__(self, network, name, address):
        self.network = network
        self.name = name
        self.address = address
        self.disk = network.directory / name
        self.home = self.disk / "home"
        self.home.mkdir(parents=True)
        (self.disk / "tmp").mkdir()
        (self.disk / "passwd").write_text(
            f"root:x:0:0::{HOME}:/bin/bash\nsshd:x:100:65534::/run/sshd:/usr/sbin/nologin\n"
        )
        (self.disk / "hosts").write_text(f"127.0.0.1 localhost\n{address} {name}\n")
        variables = f"PATH={Path(sys.executable).parent}:$PATH TMPDIR=/mnt/tmp RAY_TMPDIR=/mnt/tmp"
        variables += f" PYTHONPATH={ROOT}"
        (self.home / ".bashrc").write_text(f"export {variables} RAY_USAGE_STATS_ENABLED=0\n")
        self.boot()

    def boot(self):
        link = f"v{os.getpid()}x{next(_link_counter)}"
        script = _BOOT_SCRIPT.format(**vars(self), link=link, key=self.network.key)
        namespace_options = ["--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with (self.disk / "sshd.log").open("a") as log:
            self._process = psutil.Popen(
                ["unshare", *namespace_options, "bash", "-c", script],
                stderr=log,
                env=_get_minimal_environment(),
            )
        wait_until(self._process.children)
        _run_ip(f"link add {link}b type veth peer name {link} netns {self._process.pid}")
        _run_ip(f"link set {link}b master {self.network.bridge} up")
        subprocess.run(["ip", "neighbour", "flush", self.address], check=True)
        wait_until(lambda: self.is_port_open(22), 30)

    def is_port_open(self, port):
        with socket.socket() as probe:
            probe.settimeout(1)
            return probe.connect_ex((self.address, port)) == 0

    def kill(self):
        """Simulate a power failure: kill all processes of the host, and keep the directory `disk`."""
        with suppress(psutil.NoSuchProcess):
            self._process.kill()
        self._process.wait()

    def find_processes(self, substring):
        matches = []
        for process in self._process.children(recursive=True):
            with suppress(psutil.Error):
                matches += [process] if substring in " ".join(process.cmdline()) else []
        return matches

    def run_command(self, *arguments, status=0):
        options = ["-i", self.network.key, "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]
        command = ". ~/.bashrc; " + shlex.join(map(str, arguments))
        result = subprocess.run(
            ["ssh", "-nq", *options, f"root@{self.address}", command],
            capture_output=True,
            text=True,
            timeout=500,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result


def _get_minimal_environment():
    return {"PATH": os.environ["PATH"]}
