"""cuBLAS as NumPy computes it from its documented arguments. cuDNN is real, if installed, up to running a plan."""

import ctypes
import json
import types

import numpy as np
import torch

from coldpress._base import dtypes, settings
from coldpress._runtime.gpu import cublas, cudnn, nvidia

from . import driver

F = torch.nn.functional
HOPPER = {
    "deviceVer": 900, "smVersion": 900, "deviceName": "NVIDIA H100", "multiProcessorCount": 132, "warpSize": 32,
    "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64], "regsPerBlock": 65536,
    "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448, "oversizedSharedMemoryPerBlock": 0,
    "reservedSharedMemoryPerBlock": 1024, "maxRegistersPerSM": 65536, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024,
    "maxThreadsPerSM": 2048, "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1, "smClockRateKHz": 1980000,
    "memClockRateKHz": 2619000, "memoryBusWidth": 5120, "l2CacheSize": 52428800, "cudaDeviceId": 0,
    "totalGlobalMem": 80 << 30, "driverVer": 13000,
}  # fmt: skip
streams, operations, packs = {}, {}, {}


def array_at(address, dtype, shape, strides):
    kind = dtypes.to_numpy(dtype)
    count = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    flat = np.frombuffer((ctypes.c_char * (count * kind.itemsize)).from_address(address), kind)
    return np.ndarray(shape, kind, flat.view(np.uint8), strides=[stride * kind.itemsize for stride in strides])


def create(out):
    out._obj.value = 8 + len(streams)
    streams[out._obj.value] = None


def set_stream(handle, stream):
    streams[handle] = driver.objects[stream]


def multiply(handle, flips_a, flips_b, m, n, k, alpha, *rest):
    a, b, beta, c, count = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13]
    assert (alpha._obj.value, beta._obj.value) == (1, 0)

    def matrices(address, code, pitch, gap, rows, columns, flips=0):
        stored = (columns, rows) if flips else (rows, columns)
        assert pitch >= max(1, stored[0])
        dtype = next(dtype for dtype, name in cublas.TYPES.items() if cublas.CONSTANTS[name] == code)
        found = array_at(address, dtype, (count, *stored), (gap, 1, pitch))
        return found.swapaxes(1, 2) if flips else found

    left, right, out = matrices(*a, m, k, flips_a), matrices(*b, k, n, flips_b), matrices(*c, m, n)
    driver.calls["cublas"] += 1
    streams[handle].add(lambda: np.copyto(out, left.astype(float) @ right.astype(float), "unsafe"))


def convolved(kind, given, shapes, options):
    stride, padding, dilation = (options[name] for name in ("filter_strides", "pre_paddings", "dilations"))
    x, w = (given.get(name, torch.zeros(shapes.get(name, shapes.get(f"d{name}")))).double() for name in "xw")
    x, w, convolve = x.requires_grad_(), w.requires_grad_(), F.conv2d if x.ndim == 4 else F.conv3d
    y = convolve(x, w, None, stride, padding, dilation, x.shape[1] // w.shape[1])
    return {"y": y} if kind == "FORWARD" else dict(zip(("dx", "dw"), torch.autograd.grad(y, (x, w), given["dy"])))


def attended(given, causal):
    q, k, v = (given[f"{name}desc"] for name in "qkv")
    scores = q @ k.mT * given["scaledesc"]
    scores = scores.masked_fill(torch.ones(scores.shape[2:]).triu(1) > 0, -torch.inf) if causal else scores
    if "doddesc" not in given:
        return {"odesc": scores.softmax(-1) @ v, "statsdesc": scores.logsumexp(-1, True)}
    weights, incoming = (scores - given["statsdesc"]).exp(), given["doddesc"]
    slopes = weights * (incoming @ v.mT - (incoming * given["odesc"]).sum(-1, True)) * given["scaledesc"]
    return {"dqdesc": slopes @ k, "dkdesc": slopes.mT @ q, "dvdesc": weights.mT @ incoming}


def execute(handle, plan, pack):
    operation, addresses, arrays = operations[plan], packs.pop(pack), {}
    for name, part in operation.attributes.items():
        if getattr(part, "prefix", None) == "TENSOR":
            found = part.attributes
            dtype = next(dtype for dtype, code in cudnn.TYPES.items() if code == found["data_type"])
            assert addresses[found["unique_id"]] % found["byte_alignment"] == 0
            array = array_at(addresses[found["unique_id"]], dtype, found["dimensions"], found["strides"])
            arrays[name] = array.copy() if found.get("is_by_value") else array

    @np.errstate(invalid="ignore")  # the outputs start as NaN
    def work():
        given, kind = (
            {name: torch.tensor(x.astype(float)) for name, x in arrays.items()},
            operation.prefix.split("_")[-1],
        )
        with torch.enable_grad():
            if "SDPA" in operation.prefix:
                results = attended(given, "subgraph" in operation.attributes)
            else:
                shapes = {name: x.shape for name, x in arrays.items()}
                results = convolved(kind, given, shapes, operation.attributes["conv_desc"].attributes)
        for name in results.keys() & arrays.keys():
            np.copyto(arrays[name], results[name].detach().numpy(), "unsafe")

    driver.calls[operation.prefix] += 1
    streams[handle].add(work)


def plan_without_a_device(properties):
    """cuDNN can plan for a device that it is only told about."""
    start, plan, describe = cudnn.Cudnn.__init__, cudnn.Cudnn.plan, cudnn.Descriptor.__init__

    def started(self, gpu):
        start(self, gpu)
        device = cudnn.Descriptor("DEVICEPROP", json_representation=json.dumps(properties).encode() + b"\0")
        self.for_graphs, self.for_heuristics, self.for_plans = {}, *[{"deviceprop": device}] * 2

    def planned(self, operation, refused):
        if (found := plan(self, operation, refused)) is not None:
            operations[found.pointer] = operation
        return found

    def described(self, kind, *prefix, **attributes):
        describe(self, kind, *prefix, **attributes)
        if kind == "VARIANT_PACK":  # which cuDNN does not let one read back
            packs[self.pointer] = dict(zip(attributes["unique_ids"], attributes["data_pointers"], strict=True))

    cudnn.Cudnn.__init__, cudnn.Cudnn.plan, cudnn.Descriptor.__init__ = started, planned, described


def install():
    def checked(name, function):
        def call(*arguments):
            for letter, argument in zip(cublas.PROTOTYPES[name], arguments, strict=True):
                nvidia.C_TYPES[letter].from_param(argument)
            function(*arguments)

        return call

    bodies = {"cublasCreate_v2": create, "cublasSetStream_v2": set_stream, "cublasGemmStridedBatchedEx": multiply}
    blas = types.SimpleNamespace(
        **{name: checked(name, bodies.get(name, lambda *_: None)) for name in cublas.PROTOTYPES}
    )
    cublas.library = lambda: blas
    try:
        real = cudnn.library()
    except RuntimeError:  # it is a large download, which only the full tests make
        settings.algorithms.cudnn = False
        return
    real.cudnnCreate, real.cudnnSetStream, real.cudnnBackendExecute = create, set_stream, execute
    plan_without_a_device(HOPPER)
