"""Views, joining and padding."""

from .base import ALIKE, CUBES, EMPTY_CUBES, EVERYTHING, EXACT, function, method, record

for name, call in {
    "view": lambda T, x: x.contiguous().view(-1, x.shape[0]),
    "reshape": lambda T, x: [x.reshape(x.shape[2], x.shape[0] * x.shape[1]), x.reshape_as(x.T)],
    "flatten": lambda T, x: [x.flatten(1), T.unflatten(x.flatten(), 0, x.shape)],
    "squeeze": lambda T, x: [x.squeeze(), x.squeeze(-1), x.unsqueeze(1), x.unsqueeze(-1)],
    "permute": lambda T, x: [x.permute(2, 0, 1), x.transpose(0, -1), x.mT, x[0].t(), x.movedim(0, 2)],
    "expand": lambda T, x: [
        x[:, :1].expand(2, -1, 4, -1),
        *T.broadcast_tensors(x, x[0]),
        x.broadcast_to(2 * (1,) + x.shape),
    ],
    "select": lambda T, x: [x.select(1, -1), x.narrow(2, -1, 1), *x.unbind(1), x.diagonal(1, 1, 2), x.detach()],
    "split": lambda T, x: [*x.split(2, 1), *x.chunk(2, -1), *x.split([0, len(x)])],
    "slices": lambda T, x: [x[-1], x[1:, None, ::2], x[..., 0], x[5:2], x[None, ..., -9:100:3], x[()]],
    "unfold": lambda T, x: [x.unfold(2, (x.shape[2] + 1) // 2, 1), x.contiguous().as_strided((x.shape[0], 1), (1, 0))],
}.items():
    record(name, call, CUBES, ("float32", "float64", "bool"), smooth=name != "select")
record(
    "cat",
    lambda T, x, y: [T.cat([x, y, x], -1), T.cat([x, x.new_zeros(0)])],
    [[(3, 5), (3, 12)], [(2, 0), (2, 1)]],
    EVERYTHING,
)
record("stack", lambda T, x, y: [T.stack([x, y], dim) for dim in (0, -1)], ALIKE, EVERYTHING)
record("flip", lambda T, x: [x.flip(0), x.flip(1, -1)], CUBES + EMPTY_CUBES, EVERYTHING)
record("repeat", method("repeat", 2, 1, 3, 2), CUBES + EMPTY_CUBES, EXACT)
record("tril", lambda T, x: [x.tril(), x.triu(1), x.tril(-2)], CUBES + EMPTY_CUBES, EVERYTHING)
record("F.pad", function("F.pad", (1, 2, -1, 3), value=2), CUBES, EXACT)
for mode in ("reflect", "replicate", "circular"):
    record(f"F.pad {mode}", function("F.pad", (2, 1, 0, 3), mode), [[(2, 3, 4, 5)]])
