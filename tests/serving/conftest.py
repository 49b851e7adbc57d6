import shutil

import pytest
from support.servers import SAMPLES, serving, write_linear, write_lookup


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One for all the tests that change nothing."""
    root = tmp_path_factory.mktemp("models")
    write_linear(root / "linear/00007/model.onnx")
    (root / "linear/serving.json").write_text('{"labels": {"stable": 7}}')
    write_lookup(root / "lookup/1/model.onnx")
    for name in ("pictures", "table"):
        shutil.copytree(SAMPLES / f"run-v2-{name}", root / name / "1")
        (root / name / "serving.json").write_text('{"max_batch": 2}')
    (root / "<i>unfinished/1").mkdir(parents=True)
    with serving(root, "--max-body", 3, "--read-timeout", 2) as server:
        yield server
