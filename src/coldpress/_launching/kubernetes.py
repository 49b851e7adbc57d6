"""A job as a manifest for Kubeflow's MPI Operator.

The operator starts a pod for each worker, which runs sshd, and then one that runs `coldpress launch`. It hands that
the workers' names in `HYDRA_HOST_FILE`, which `mpiexec` reads.
"""

from __future__ import annotations

import dataclasses
import re
from pathlib import PurePosixPath
from typing import Any

from .._formats.errors import InputError
from .._formats.extras import required
from .starting import Job

MOUNT = "/checkpoints"
_QUANTITY = r"\d+(\.\d+)?([KMGTP]i|[kMGTP])"
# The keys arrive in a volume whose modes sshd would refuse, and the workers' host keys cannot be known beforehand.
_SSHD = "mkdir -p /run/sshd && ssh-keygen -A && exec /usr/sbin/sshd -De -o StrictModes=no"
_SSH = '#!/bin/sh\nexec ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=ERROR "$@"\n'


@dataclasses.dataclass(frozen=True)
class Pods:
    image: str
    name: str
    cores: int
    memory: str
    gpus: int
    storage: str
    claim: str | None


def name_for(script: str) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", PurePosixPath(script).name.removesuffix(".py").lower())
    return re.sub(r"^[^a-z]+", "", stem)[:40].strip("-") or "job"


def _check(job: Job, pods: Pods) -> None:
    longest = 63 - len(f"-worker-{job.ranks - 1}")  # a pod's name is also a host's
    if not re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", pods.name) or len(pods.name) > longest:
        raise InputError(f"--name must be up to {longest} small letters, digits and hyphens, not {pods.name!r}")
    if pods.claim is not None and not re.fullmatch(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?", pods.claim):
        raise InputError(f"--claim must be the name of a PersistentVolumeClaim, not {pods.claim!r}")
    if not re.fullmatch(r"[!-~]+", pods.image):
        raise InputError(f"--image must name a container image, not {pods.image!r}")
    for option, text in (("--memory", pods.memory), ("--storage", pods.storage)):
        if not re.fullmatch(_QUANTITY, text, re.ASCII):
            raise InputError(f"{option} must be a size such as 512Mi or 16Gi, not {text!r}")


def _launch_command(job: Job) -> list[str]:
    words = ["coldpress", "launch", "-n", str(job.ranks), "--remote-shell", "/etc/coldpress/ssh"]
    options = {"--timeout": job.timeout, "--silence": job.silence, "--start-timeout": job.start_timeout}
    words += [f"{option}={value:g}" for option, value in options.items() if value is not None]
    words += [f"--interface={job.interface}"] if job.interface else []
    words += [f"--mpi-option={option}" for option in job.mpi_options]
    return [word.replace("$", "$$") for word in (*words, *job.command)]  # or Kubernetes would expand $(NAME)


def _replicas(count: int, container: dict[str, Any], volumes: list[dict[str, Any]], mounts: list[str]) -> Any:
    container["volumeMounts"] = [{"name": volume["name"], "mountPath": path} for volume, path in zip(volumes, mounts)]
    return {
        "replicas": count,
        "restartPolicy": "OnFailure",
        "template": {"spec": {"containers": [container], "volumes": volumes}},
    }


def documents(job: Job, pods: Pods) -> list[dict[str, Any]]:
    _check(job, pods)
    claim, script = pods.claim or f"{pods.name}-checkpoints", f"{pods.name}-remote-shell"
    limits = {"cpu": pods.cores, "memory": pods.memory} | ({"nvidia.com/gpu": pods.gpus} if pods.gpus else {})
    launcher = {
        "name": "launcher",
        "image": pods.image,
        "command": _launch_command(job),
        "env": [{"name": "CHECKPOINT_DIR", "value": MOUNT}],  # the ranks inherit the launcher's environment
        "resources": {"requests": {"cpu": "250m", "memory": "512Mi"}},
    }
    worker = {
        "name": "worker",
        "image": pods.image,
        "command": ["/bin/sh", "-c", _SSHD],
        "readinessProbe": {"tcpSocket": {"port": 22}, "periodSeconds": 2},
        "resources": {"requests": dict(limits), "limits": limits},
    }
    volumes = [
        {"name": "checkpoints", "persistentVolumeClaim": {"claimName": claim}},
        {"name": "shared-memory", "emptyDir": {"medium": "Memory"}},
    ]
    shell = {"name": "remote-shell", "configMap": {"name": script, "defaultMode": 0o555}}
    spec = {
        "mpiImplementation": "MPICH",
        "slotsPerWorker": max(pods.gpus, 1),
        "launcherCreationPolicy": "WaitForWorkersReady",
        "runPolicy": {"backoffLimit": job.max_restarts, "cleanPodPolicy": "Running"},
        "mpiReplicaSpecs": {
            "Launcher": _replicas(1, launcher, [shell], ["/etc/coldpress"]),
            "Worker": _replicas(-(-job.ranks // max(pods.gpus, 1)), worker, volumes, [MOUNT, "/dev/shm"]),
        },
    }
    storage = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": pods.storage}}}
    volume = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": claim}, "spec": storage}
    return [
        *([] if pods.claim else [volume]),
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": script}, "data": {"ssh": _SSH}},
        {"apiVersion": "kubeflow.org/v2beta1", "kind": "MPIJob", "metadata": {"name": pods.name}, "spec": spec},
    ]


def manifest(job: Job, pods: Pods) -> str:
    yaml = required("yaml", "distributed")

    class Dumper(yaml.SafeDumper):  # type: ignore[name-defined]
        """Kubernetes reads more words as numbers and truth values than PyYAML quotes, such as `1e-3` and `y`."""

    def text(dumper: Any, value: str) -> Any:
        is_plain = re.fullmatch(r"[-/]*[A-Za-z][-\w./]+", value, re.ASCII)
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, None if is_plain else '"')

    Dumper.add_representer(str, text)
    return yaml.dump_all(documents(job, pods), Dumper=Dumper, sort_keys=False, width=1000)
