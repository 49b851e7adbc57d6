"""Each target's library, linked into a C program and run."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import targets
from support.c_runner import RunError, compile_c, output_of, program, run_compiled
from support.libraries import assert_agree

import coldpress as T
from coldpress import nn
from coldpress._base.target import runnable

PROGRAMS = Path(__file__).with_name("programs")
only_on_x86 = pytest.mark.skipif("avx2" not in runnable(), reason="this is not an x86 processor with AVX2")


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.mix = nn.Embedding(50, 40), nn.Linear(40, 64)

    def forward(self, tokens):
        states = self.mix(self.words(tokens)).tanh()
        return states, tokens > 9


def export_small(path, target=None, **options):
    model = Small().eval().requires_grad_(False)
    T.export(model, T.randint(50, (5,)), path, target, ({0: "batch"},), **options)
    return model


def assert_runs(path, model, **options):
    cases = [[T.randint(50, (rows,))] for rows in (1, 5, 3000)]
    results = run_compiled(path, cases, threads=3, **options)
    assert_agree([list(map(T.from_numpy, each)) for each in results], [model(*each) for each in cases])
    return results


@pytest.mark.parametrize("name", ["model.so", "model.a"])
@pytest.mark.parametrize("target", ["host", "aarch64"])
def test_a_c_program_agrees_with_eager_mode(target, name, tmp_path):
    model = export_small(tmp_path / name, target, side_file=name.endswith(".a"), prefix="mine")
    assert_runs(tmp_path / name, model, arm=target == "aarch64")
    with pytest.raises(RunError, match=r"index 50 is out of bounds.*status 4"):
        run_compiled(tmp_path / name, [[T.tensor([3, 50])]], arm=target == "aarch64")


def test_a_shared_library_needs_only_libc_and_pthreads_and_offers_only_the_interface(tmp_path):
    export_small(tmp_path / "model.so")
    readelf = program("readelf", "binutils"), "--wide", tmp_path / "model.so"
    dynamic = output_of(*readelf, "--dynamic", "--segments")
    assert re.findall(r"NEEDED.*\[(.*)\]", dynamic) == ["libc.so.6", "libpthread.so.0"]
    assert "TEXTREL" not in dynamic and "RWE" not in dynamic
    offered = re.findall(r"(?:GLOBAL|WEAK) +\w+ +\d+ (\S+)", output_of(*readelf, "--dyn-syms"))
    assert sorted(offered) == sorted(
        re.findall(r"(\w+)\(.*[;,]\n", (tmp_path / "model.h").read_text().partition("extern")[2])
    )


def test_a_library_can_be_unloaded_once_it_is_freed(tmp_path):
    export_small(tmp_path / "model.so")
    assert output_of(compile_c(tmp_path / "unloading", PROGRAMS / "unloading.c"), cwd=tmp_path) == ""


@pytest.mark.parametrize("way", ["--no-whole-archive", "--whole-archive"])
def test_two_static_libraries_in_one_program(way, tmp_path):
    models = {tmp_path / f"{name}.a": export_small(tmp_path / f"{name}.a", prefix=name) for name in ("first", "second")}
    libraries = f"-I{tmp_path}", f"-Wl,{way}", *models, "-Wl,--no-whole-archive"
    printed = output_of(compile_c(tmp_path / "both", PROGRAMS / "two_libraries.c", *libraries))
    expected = T.stack([model(T.tensor([7, 30]))[0] for model in models.values()])
    assert_agree(T.tensor(list(map(float, printed.split()))), expected.flatten())


@only_on_x86
def test_the_portable_library_picks_what_the_processor_has(tmp_path, monkeypatch):
    qemu, path, cases = program("qemu-x86_64", "qemu-user"), tmp_path / "model.so", [[T.arange(50)]]
    model = export_small(path, "x86-64")
    monkeypatch.delenv("COLDPRESS_TARGET", raising=False)
    found = {cpu: run_compiled(path, cases, under=[qemu, "-cpu", cpu])[0][0] for cpu in ("Nehalem", "Haswell")}
    assert_agree(T.from_numpy(run_compiled(path, cases)[0][0]), model(*cases[0])[0])  # the widest that runs here
    assert not np.array_equal(*found.values())  # SSE has no FMA, and so rounds otherwise
    for cpu, edition in {"Nehalem": "sse", "Haswell": "avx2"}.items():
        monkeypatch.setenv("COLDPRESS_TARGET", edition)
        assert np.array_equal(found[cpu], run_compiled(path, cases)[0][0])
        assert_agree(T.from_numpy(found[cpu]), model(*cases[0])[0])
    for cpu in ("Nehalem", "SandyBridge", "Haswell,-xsave"):  # an edition that cannot run is not taken on request
        assert np.array_equal(found["Nehalem"], run_compiled(path, cases, under=[qemu, "-cpu", cpu])[0][0])
    with pytest.raises(RunError, match=r"lacks instructions.*status 10"):
        run_compiled(path, cases, under=[qemu, "-cpu", "core2duo"])


@only_on_x86
def test_a_library_for_this_machine_refuses_an_older_processor(tmp_path):
    with targets.using("avx2"):
        export_small(tmp_path / "model.so")
    older = program("qemu-x86_64", "qemu-user"), "-cpu", "Nehalem"
    with pytest.raises(RunError, match=r"export it for the target x86-64.*status 10"):
        run_compiled(tmp_path / "model.so", [], under=older)


def test_androids_code_runs_with_tagged_pointers(tmp_path):
    """Against glibc, since Android's own C library comes only with its NDK."""
    model = export_small(tmp_path / "model.a", "android", side_file=True)
    assert_runs(
        tmp_path / "model.a", model, arm=True, linking=[PROGRAMS / "tagged_heap.c", "-Wl,--wrap=malloc,--wrap=free"]
    )
    compile_c(
        tmp_path / "app.so", "-shared", "-Wl,-z,text,--no-undefined,-u,coldpress_run", tmp_path / "model.a", arm=True
    )


@pytest.mark.full
@pytest.mark.parametrize("target", ["ios", "ios-simulator"])
def test_the_library_for_ios_links(target, tmp_path):
    """Against the names in Zig's list of macOS's libSystem, since the real one comes only with Xcode."""
    import ziglang

    linker = program("lld", "lld"), "-flavor", "darwin", "-arch", "arm64", "-platform_version", target, "14.0", "14.0"
    export_small(tmp_path / "model.a", target)
    system = next(Path(ziglang.__file__).with_name("lib").glob("libc/darwin/libSystem*.tbd")).read_text()
    names = ", ".join(sorted(set(re.findall(r"[\s\[](_\w+|dyld_stub_binder)(?=[\s,\]])", system))))
    (tmp_path / "libSystem.tbd").write_text(
        f"--- !tapi-tbd\ntbd-version: 4\ntargets: [ arm64-{target} ]\ninstall-name: /usr/lib/libSystem.B.dylib\n"
        f"exports:\n  - targets: [ arm64-{target} ]\n    symbols: [ {names} ]\n...\n"
    )
    output_of(*linker, "-dylib", "-fatal_warnings", "-all_load", "model.a", "libSystem.tbd", "-o", "app", cwd=tmp_path)
    linked = (tmp_path / "app").read_bytes()
    assert b"_pthread_create" in linked and b'"prefix": "coldpress"' in linked
