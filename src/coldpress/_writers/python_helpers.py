"""Source that a written module carries along, for the layers that PyTorch has no function for."""

RECURRENT = '''
def recurrent(mode, x, weight_ih, weight_hh, bias_ih=None, bias_hh=None, hidden=None, cell=None, lengths=None,
              reverse=False):
    """One layer over x (time, batch, features): every step's output, the last, and for an LSTM its cell."""
    zeros = x.new_zeros(x.shape[1], weight_hh.shape[1])
    state = [zeros if part is None else part for part in ((hidden, cell) if mode == "LSTM" else (hidden,))]
    driven, outputs = F.linear(x, weight_ih, bias_ih).unbind(), [None] * len(x)
    for step in reversed(range(len(x))) if reverse else range(len(x)):
        recalled = F.linear(state[0], weight_hh, bias_hh)
        gates = driven[step] + recalled
        if mode == "LSTM":
            admit, keep, candidate, emit = gates.chunk(4, 1)
            memory = keep.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
            new = [emit.sigmoid() * memory.tanh(), memory]
        elif mode == "GRU":
            reset, update, _ = gates.sigmoid().chunk(3, 1)
            candidate = (driven[step].chunk(3, 1)[2] + reset * recalled.chunk(3, 1)[2]).tanh()
            new = [candidate + update * (state[0] - candidate)]
        else:
            new = [gates.tanh() if mode == "RNN_TANH" else gates.relu()]
        if lengths is None:
            state, outputs[step] = new, new[0]
        else:
            active = lengths[:, None] > step
            state = [torch.where(active, now, before) for now, before in zip(new, state)]
            outputs[step] = torch.where(active, new[0], zeros)
    return torch.stack(outputs), *state
'''

NON_MAX_SUPPRESSION = '''
@torch.no_grad()
def non_max_suppression(boxes, scores, limit, iou_threshold, score_threshold=None):
    """Rows of (image, class, box) for the boxes (images, boxes, 4) that overlap no better one that is kept."""
    lows, highs = torch.minimum(boxes[..., :2], boxes[..., 2:]), torch.maximum(boxes[..., :2], boxes[..., 2:])
    rows = []
    for image, (low, high) in enumerate(zip(lows, highs)):
        areas = (high - low).prod(1)
        for category, row in enumerate(scores[image]):
            left, end = row.argsort(descending=True, stable=True), len(rows) + limit
            left = left if score_threshold is None else left[row[left] > score_threshold]
            while len(left) and len(rows) < end:
                best, left = int(left[0]), left[1:]
                rows.append((image, category, best))
                sides = torch.minimum(high[left], high[best]) - torch.maximum(low[left], low[best])
                shared = sides.clamp(min=0).prod(1)
                left = left[~(shared / (areas[left] + areas[best] - shared) > iou_threshold)]
    return torch.tensor(rows, dtype=torch.int64).reshape(-1, 3)
'''
