"""Versions coming and going under load, and the files that steer that."""

import concurrent.futures
import contextlib
import json
import os
import re
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from support.commands import command
from support.servers import SAMPLES, linear_request, serving, until, write_linear, write_onnx

from coldpress._formats.errors import InputError
from coldpress._serving.policy import Policy, read_policy
from coldpress._serving.settings import Recipe
from coldpress._serving.subjects import opened


def answer(server, route=""):
    """The version that answered, which must be the one that computed. Version n adds n."""
    reply = server.ask(f"/v1/models/model{route}:predict", {"instances": [[0, 0, 0, 0]]})
    if reply.status != 200:
        return reply.refusal[0]
    version = int(reply.headers["Coldpress-Model-Version"])
    assert reply.json["predictions"][0][:3] == [version] * 3
    return version


@contextlib.contextmanager
def under_load(server, clients=2, pause=0.02):
    """A list that gets the versions that each client saw, in order and without repeats."""

    def client():
        seen = []
        while True:
            is_last = over.wait(pause)
            if [version := answer(server)] != seen[-1:]:
                seen.append(version)
            if is_last:
                return seen

    over, histories = threading.Event(), []
    with concurrent.futures.ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(client) for _ in range(clients)]
        try:
            yield histories
        finally:
            over.set()
    histories += [each.result() for each in running]


def test_a_models_life(tmp_path):
    folder = write_linear(tmp_path / "model/1/model.onnx", 1).parents[1]
    whole = write_linear(tmp_path / ".staged/model.onnx", 2).read_bytes()
    with serving(tmp_path) as server:
        with under_load(server) as histories:
            (tmp_path / ".staged/model.onnx").write_bytes(whole[: len(whole) // 2])
            (tmp_path / ".staged").rename(folder / "2")
            assert "truncated" in server.await_event("cannot serve", version=2)["reason"]
            states = [each["state"] for each in server.ask("/v1/models/model").json["model_version_status"]]
            assert (states, answer(server), answer(server, "/versions/2")) == (["END", "AVAILABLE"], 1, 404)

            assert command("pin", folder, 1, "--label", "stable").exit_code == 0
            server.await_event("routed", labels={"stable": 1})
            (folder / "2/model.onnx").write_bytes(whole)
            server.await_event("routed", default=2)
            assert (answer(server), answer(server, "/labels/stable")) == (2, 1)

            command("pin", folder, 1)
            until(lambda: answer(server) == 1)
            good = (folder / "serving.json").read_text()
            (folder / "serving.json").write_text('{"pin": ')
            assert "not valid JSON" in server.await_event("cannot serve", version=None)["reason"]
            assert (answer(server), answer(server, "/versions/2")) == (1, 2)
            (folder / "serving.json").write_text(good)
            command("pin", folder, "--clear")
            command("pin", folder, "--clear", "--label", "stable")
            server.await_event("unloaded", version=1)
            assert [answer(server, route) for route in ("", "/versions/1", "/labels/stable")] == [2, 404, 404]
            assert b'version="1"' not in server.ask("/metrics").body

            shutil.rmtree(folder / "2")
            server.await_event("unloaded", version=2)
        assert all(set(seen) <= {1, 2} and seen[-1] == 1 for seen in histories)
        mapped = Path(f"/proc/{server.process.pid}/maps").read_text()
        assert len(set(re.findall(r"coldpress-serve-\w+", mapped))) == 1  # the other libraries are gone
        shutil.rmtree(folder)
        until(lambda: answer(server) == 404)
        assert server.ask("/v2/health/ready").status == 400


@pytest.mark.full
def test_twenty_swaps_drop_nothing_and_return_memory(tmp_path):
    def publish(number):
        nodes = [helper.make_node("Gemm", ["x", "w"], ["h"]), helper.make_node("Gemm", ["h", "v", "b"], ["y"])]
        chance, sides = np.random.default_rng(number), ({"x": ("f4", ["n", 4])}, {"y": ("f4", ["n", 64])})
        weights = {"w": chance.random((4, 1 << 16), "f4"), "v": chance.random((1 << 16, 64), "f4")}
        write_onnx(tmp_path / f"model/{number}/model.onnx", nodes, *sides, **weights, b=np.full(64, number, "f4"))

    publish(1)
    with serving(tmp_path) as server, under_load(server, 4, 0.001) as histories:
        memory = []
        for number in range(2, 22):
            publish(number)
            server.await_event("unloaded", version=number - 1)
            memory.append(server.metric("process_resident_memory_bytes"))
    assert histories == [list(range(1, 22))] * 4
    assert max(memory) < min(memory) + (12 << 20)  # one version's weights take 16 MiB


@pytest.mark.full
def test_a_file_that_is_replaced_or_spoiled(tmp_path):
    file = write_linear(tmp_path / "net.onnx", 1)
    with serving(file, "--name", "model", "--load-priority", "low") as server:

        def shift():
            return server.ask("/v2/models/model/infer", linear_request([[0] * 4])).json["outputs"][0]["data"][0]

        write_linear(file, float("nan"))
        assert "holds NaN" in server.await_event("cannot serve")["reason"] and shift() == 1
        file.unlink()
        server.await_event("cannot serve", count=2)
        assert shift() == 1
        write_linear(file, 5)
        until(lambda: shift() == 5)


def test_a_run_without_its_configuration_is_not_taken_for_a_plain_model(tmp_path):
    shutil.copytree(SAMPLES / "run-v2-pictures", tmp_path / "1", ignore=shutil.ignore_patterns("config.json"))
    with pytest.raises(InputError, match=r"it has no config\.json"):
        opened(tmp_path / "1", Recipe())


def test_the_stored_policy_still_reads(tmp_path):
    recipe = Recipe(None, ["fc7"], {"data": [1, 3, 224, 224]}, {"mean": [104, 117, 123]}, 8)
    text = (SAMPLES / "serving-v1.json").read_text()
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "serving.json").write_text(text, encoding)
        assert read_policy(tmp_path, Recipe()) == Policy(recipe, 2, 3, {"stable": 3, "canary": 4})


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ({"format_version": 2, "new": 1}, "a later Coldpress"),
        ({"pinned": 1}, "unknown key 'pinned'"),
        ({"pin": True}, "pin must be a version's number"),
        ({"labels": {"a/b": 1}}, "labels must be like"),
        ({"options": {"model": "net.py:Net"}}, "would run code"),
        ([], "a JSON object"),
    ],
)
def test_mistakes_in_a_policy(tmp_path, content, words):
    (tmp_path / "serving.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=words):
        read_policy(tmp_path, Recipe())


def test_mistakes_in_pinning(tmp_path):
    assert "has no versions" in command("pin", tmp_path, 1).output
    (tmp_path / "1").mkdir()
    assert "has no version 2, only 1" in command("pin", tmp_path, 2).output
    assert "has no label 'a'" in command("pin", tmp_path, "--clear", "--label", "a").output
    assert command("pin", tmp_path).exit_code == 2 and os.listdir(tmp_path) == ["1"]
