"""The manifest for Kubeflow's MPI Operator. No pod is run."""

import jsonschema
import pytest
import yaml
from support.commands import command, parsed

ODD = ["--lr", "1e-3", "y", "on", "0x1F", "null", "", "a: b\n- c", "$(HOME)", "图"]


def printed(*arguments):
    return command("launch", "--kubernetes", "-n", 6, "--image", "example/train:1", *arguments)


def manifest(*arguments):
    result = printed(*arguments)
    assert result.exit_code == 0, result.output
    return {document["kind"]: document for document in yaml.safe_load_all(result.output)}


def strict(schema):
    """Kubernetes drops or refuses a field that the schema does not name, where JSON Schema allows it."""
    inner = {key: strict(schema[key]) for key in ("items", "additionalProperties") if key in schema}
    if "properties" in schema:
        properties = {name: strict(each) for name, each in schema["properties"].items()}
        inner |= {"properties": properties, "additionalProperties": False}
    return schema | inner


@pytest.mark.parametrize("options", [[], ["--gpus", "4", "--claim", "data", "--max-restarts", "3", "--timeout", "60"]])
def test_it_validates_against_the_operators_schema(shared, options):
    text = shared("kubernetes/kubeflow.org_mpijobs.yaml").read_text()
    definition = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]
    (version,) = definition["versions"]
    validator = jsonschema.Draft7Validator(strict(version["schema"]["openAPIV3Schema"]))
    job = manifest(*options, "train.py", *ODD)[definition["names"]["kind"]]
    assert job["apiVersion"] == f"{definition['group']}/{version['name']}"
    validator.validate(job)
    job["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0]["misspelt"] = 1
    assert not validator.is_valid(job)


def test_it_has_the_volume_the_restarts_and_the_command():
    found = manifest("--max-restarts", "3", "--gpus", "4", "--silence", "9", "jobs/2 My_Train.py", *ODD)
    job, claim = found["MPIJob"]["spec"], found["PersistentVolumeClaim"]
    launcher, worker = (job["mpiReplicaSpecs"][role] for role in ("Launcher", "Worker"))
    assert (job["runPolicy"]["backoffLimit"], launcher["restartPolicy"]) == (3, "OnFailure")
    assert (found["MPIJob"]["metadata"]["name"], job["slotsPerWorker"], worker["replicas"]) == ("my-train", 4, 2)
    assert worker["template"]["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
    assert launcher["template"]["spec"]["volumes"][0]["configMap"]["name"] == found["ConfigMap"]["metadata"]["name"]
    command = launcher["template"]["spec"]["containers"][0]["command"]
    assert "$$(HOME)" in command and '- "1e-3"\n' in printed("a.py", *ODD).output
    given = parsed("launch", [word.replace("$$", "$") for word in command[2:]])
    assert (given["ranks"], given["silence"], given["script"], list(given["arguments"])) == (
        6,
        9,
        "jobs/2 My_Train.py",
        ODD,
    )
    assert "PersistentVolumeClaim" not in manifest("--claim", "data", "-m", "package.train")


@pytest.mark.parametrize("options", ["--name Train", f"--name {'a' * 60}", "--memory 8GB", "--claim a/b", "--hosts a"])
def test_bad_options(options):
    result = printed(*options.split(), "a.py")
    assert result.exit_code in (1, 2) and options.split()[0] in result.output and "apiVersion" not in result.output
