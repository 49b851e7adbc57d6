"""Saves programs from `torch.export`. A name that ends in `.core` is first decomposed to the core ATen operators."""

import numpy as np
import torch
import torch.nn.functional as F
from saving import record, run
from torch import nn


class Function(nn.Module):
    """`function(self, *inputs)`, with `parts` as attributes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            self.register_buffer(name, part) if type(part) is torch.Tensor else setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def residual(*layers):
    return Function(lambda m, x: x + m.body(x), body=nn.Sequential(*layers))


def unit(before, after, size=3, stride=1, groups=1, activation=nn.ReLU):
    convolution = nn.Conv2d(before, after, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), activation(inplace=True))


def head(width):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(width, 5))


def images(size=16):
    return (torch.randn(3, 3, size, size),)


def tokens():
    return torch.randint(1, 20, (3, 6))


def small_convnet():
    return nn.Sequential(unit(3, 4), head(4)), images(6)


def resnet():
    blocks = [residual(unit(8, 8), unit(8, 8)) for _ in range(2)]
    return nn.Sequential(unit(3, 8, 7, 2), nn.MaxPool2d(3, 2, 1), *blocks, head(8)), images(24)


def mobilenet():
    gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Hardsigmoid())
    excite = Function(lambda m, x: x * m.gate(x), gate=gate)
    block = residual(unit(8, 16, 1, activation=nn.ReLU6), unit(16, 16, 5, 1, 16, nn.SiLU), excite, unit(16, 8, 1))
    return nn.Sequential(unit(3, 8, 3, 2, activation=nn.Hardswish), block, head(8)), images()


def inception():
    def branches(m, x):
        pooled = F.avg_pool2d(F.local_response_norm(x, 3), 3, 1, 1, count_include_pad=False)
        y = torch.cat([m.narrow(x), m.wide(x), pooled], 1)
        return y.view(y.size(0), 2, 6, *y.shape[2:]).transpose(1, 2).contiguous().flatten(1, 2)

    block = Function(branches, narrow=unit(4, 4, 1), wide=nn.Conv2d(4, 4, (1, 4), padding="same"))
    return nn.Sequential(unit(3, 4), nn.MaxPool2d(3, 2, ceil_mode=True), block, head(12)), images()


def convnext():
    def block(m, x):
        return x + (m.scale * m.mix(m.spread(x).permute(0, 2, 3, 1))).permute(0, 3, 1, 2)

    mix = nn.Sequential(nn.LayerNorm(8, 1e-6), nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8))
    parts = {"spread": nn.Conv2d(8, 8, 7, 1, 3, groups=8), "mix": mix, "scale": nn.Parameter(torch.rand(8))}
    return nn.Sequential(nn.Conv2d(3, 8, 4, 4), Function(block, **parts), head(8)), images()


def unet():
    def forward(m, x):
        low = m.down(F.pad(x, (1, 1, 1, 1), "reflect"))
        return m.last(torch.cat([m.up(low), F.interpolate(low, x.shape[2:], mode="bilinear"), x], 1))

    down = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.GroupNorm(2, 8), nn.PReLU(8))
    up = nn.Sequential(nn.ConvTranspose2d(8, 4, 3, 2, 1, 1), nn.InstanceNorm2d(4, affine=True), nn.LeakyReLU(0.2))
    return Function(forward, down=down, up=up, last=nn.Sequential(nn.Conv2d(15, 8, 1), nn.PixelShuffle(2))), images()


def detector():
    def forward(m, x):
        fine = m.first(x)
        y = m.last(fine + F.interpolate(m.second(fine), scale_factor=2.0)).permute(0, 2, 3, 1).sigmoid()
        grid = torch.stack(torch.meshgrid(torch.arange(8), torch.arange(8), indexing="ij"), -1)
        y = y.clone()
        y[..., :2] = (y[..., :2] * 2 - 0.5 + grid) * 2
        y[..., 2:4] *= m.anchors
        boxes, scores = y.flatten(1, 2).split([4, 3], -1)
        best, labels = scores.max(-1)
        best, order = best.topk(5)
        return {"boxes": boxes.gather(1, order[..., None].expand(-1, -1, 4)), "best": best, "all": labels}

    parts = {"first": unit(3, 8, 3, 2), "second": unit(8, 8, 3, 2), "last": nn.Conv2d(8, 7, 1)}
    return Function(forward, anchors=torch.tensor([3.0, 5.0]), **parts), images()


def recurrent():
    def forward(m, ids):
        y, (_, cell) = m.lstm(m.embed(ids))
        y, last = m.gru(y)
        return m.rnn(y)[0], cell, m.cell(last[0])[0], m.other_cell(last[0])

    layers = {"lstm": nn.LSTM(4, 5, 2, batch_first=True, dropout=0.1, bidirectional=True), "embed": nn.Embedding(20, 4)}
    layers |= {"gru": nn.GRU(10, 4, batch_first=True), "rnn": nn.RNN(4, 3, bias=False, batch_first=True)}
    return Function(forward, cell=nn.LSTMCell(4, 2), other_cell=nn.GRUCell(4, 2), **layers), (tokens(),)


def translator():
    def forward(m, source, target):
        mask = nn.Transformer.generate_square_subsequent_mask(6)
        return m.body(
            m.embed(source), m.embed(target), tgt_mask=mask, src_key_padding_mask=source == 3, tgt_is_causal=True
        )

    body = nn.Transformer(8, 2, 1, 1, 16, batch_first=True, norm_first=True)
    return Function(forward, body=body, embed=nn.Embedding(20, 8)), (tokens(), tokens())


def vision_transformer():
    def forward(m, x):
        y = torch.cat([m.token.expand(x.shape[0], -1, -1), m.patches(x).flatten(2).mT], 1) + m.places
        y, weights = m.attend(y, y, y)
        return m.block(y)[:, 0], weights

    parts = {"token": nn.Parameter(torch.randn(1, 1, 8)), "places": nn.Parameter(torch.randn(17, 8))}
    parts["block"] = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
    attend = nn.MultiheadAttention(8, 2, batch_first=True)
    return Function(forward, patches=nn.Conv2d(3, 8, 4, 4), attend=attend, **parts), images()


def llama():
    def forward(m, ids):
        x = m.embed(ids)
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            angles = torch.outer(torch.arange(ids.shape[1]).float(), m.rates).repeat(1, 2)
        q, k, v = (part.unflatten(-1, (-1, 4)).transpose(1, 2) for part in m.project(m.norm(x)).split([8, 4, 4], -1))
        q, k = (t * angles.cos() + torch.cat([-t[..., 2:], t[..., :2]], -1) * angles.sin() for t in (q, k))
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).transpose(1, 2).reshape_as(x)
        gate, value = m.widen(x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)).chunk(2, -1)
        return m.unembed(F.silu(gate) * value).log_softmax(-1)

    layers = {"embed": nn.Embedding(20, 8), "norm": nn.RMSNorm(8), "project": nn.Linear(8, 16, bias=False)}
    model = Function(forward, widen=nn.Linear(8, 16), unembed=nn.Linear(8, 20), rates=torch.tensor([1, 0.1]), **layers)
    model.unembed.weight = model.embed.weight
    return model, (tokens(),)


def branching():
    def forward(m, x):
        y = torch.cond(x.sum() > 0, lambda x: m.left(x).sin(), lambda x: m.right(x).cos(), (x,))
        return torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y.tanh()), (torch.tensor(0), y))[1], x[x > 0]

    return Function(forward, left=nn.Linear(4, 4), right=nn.Linear(4, 4)), (torch.randn(3, 4),)


def operators():
    def forward(m, x, ids):
        y, z = x[:, 0], x.clone()
        z[:, ids[0] % 3, 1] = 2.0
        z[z > 1] = 0
        return (
            *(z, 1 - x, 2**x, x // 0.3, x % 0.7, ~(x > 0) & (x < 1), x.div(0.4, rounding_mode="trunc"), x.half()),
            *(x.var(1), x.std((1, 2), keepdim=True), x.norm(dim=1), x.amax((2, 3)), x.argmin(1), x.cumsum(2), x.all()),
            *(x.sum(), x.logsumexp(1), x.sort(-1, True)[0], x.prod(1), x.median(1)[0], F.normalize(x), x.clamp(-1, 1)),
            *(x.roll(1, 2), x.flip(1, 3), x.tril(), x.unfold(2, 2, 2), x.repeat_interleave(2, 1), x.movedim(1, -1)),
            *(x[:, :, ids[0] % 4], x[..., 1::2]),
            *(x.narrow(2, 1, 2), *x.unbind(1), x.diagonal(0, 2, 3), x[:, :1].squeeze(1)),
            torch.where(x > 0, x, -1.0),
            *(x.masked_fill(x < -1, float("-inf")).softmax(1), torch.einsum("abc,adc->abd", y, y)),
            torch.baddbmm(y, y, y, beta=0.5),
            *(x.new_zeros(2) + torch.full((2,), 3) + torch.tensor([1, 2]), torch.eye(3)),
            *(F.one_hot(ids, 20), ids.float().type_as(x)),
            *(torch.ones_like(ids), torch.linspace(0, 1, 5), F.unfold(x, 2)),
            *(F.elu(x), F.selu(x), F.mish(x), F.softplus(x), F.glu(x), F.logsigmoid(x), F.gelu(x, approximate="tanh")),
            *(F.interpolate(x, (5, 7), mode=mode) for mode in ("nearest", "nearest-exact", "bicubic", "area")),
            *(F.interpolate(x, (3, 3), mode="bilinear", antialias=True), F.interpolate(y, 7, mode="linear"), x.erf()),
            *(F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), align_corners=True), F.adaptive_max_pool2d(x, 3)),
            *(F.pad(x, (1, 2, 0, 1), mode) for mode in ("constant", "replicate", "circular")),
            *(F.max_pool2d(x, 3, ceil_mode=True), F.avg_pool2d(x, 3, ceil_mode=True), *F.max_pool2d_with_indices(x, 2)),
            *(F.max_pool1d(y, 2), F.avg_pool1d(y, 2)),
            *(F.max_pool3d(x[None], 2), F.conv1d(y, m.kernel), F.cosine_similarity(x, z)),
            *(x.scatter(1, ids[:, :1, None, None] % 3, 5.0), x.index_select(1, ids[0] % 3), torch.cdist(y, y + 1)),
            F.cross_entropy(y[:, 0], ids[:, 0] % 4),
            *(F.mse_loss(x, z), torch.fft.rfft(x).abs(), F.embedding_bag(ids % 4, y[0])),
        )  # fmt: skip

    return Function(forward, kernel=torch.randn(2, 4, 3)), (torch.randn(3, 3, 4, 4), tokens())


def saver(build, core):
    def save(folder):
        torch.manual_seed(0)
        model, inputs = build()
        for value in model.eval().state_dict().values():
            if value.is_floating_point() and value.min() == value.max():
                value += torch.rand_like(value) * 0.3
        sizes = torch.export.ShapesCollection()
        for x in inputs:
            sizes[x] = {0: torch.export.Dim.AUTO}
        program = torch.export.export(model, inputs, dynamic_shapes=sizes)
        program = program.run_decompositions() if core else program
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it holds this machine's paths
        torch.export.save(program, folder / "model.pt2")
        with torch.no_grad():
            outputs = torch.utils._pytree.tree_leaves(model(*inputs))
        record(folder, ["model.pt2"], [np.asarray(x) for x in inputs], outputs)

    return save


BUILDS = (small_convnet, resnet, mobilenet, inception, convnext, unet, detector, recurrent, translator)
BUILDS += (vision_transformer, llama, branching, operators)

if __name__ == "__main__":
    run({f"{build.__name__}.{form}": saver(build, form == "core") for build in BUILDS for form in ("whole", "core")})
