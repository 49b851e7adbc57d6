"""Tree-LSTMs over 256 trees, forward and backward: `fold` against the same loop in PyTorch. CPU time on one thread.

Every step has new trees, of 10 to 50 leaves. PyTorch's time is in proportion to the trees, so it runs a share of them.

    python benchmarks/fold.py [HIDDEN_SIZE...]
"""

import itertools
import random
import statistics
import sys
import time

import torch

import coldpress

TREES, WORDS, WARM_UP, STEPS, SHARE = 256, 2000, 3, 3, 8


def random_tree(leaves, most_children):
    if leaves == 1:
        return random.randrange(WORDS)
    cuts = [0, *sorted(random.sample(range(1, leaves), random.randint(2, min(most_children, leaves)) - 1)), leaves]
    return tuple(random_tree(stop - start, most_children) for start, stop in itertools.pairwise(cuts))


def written_by_a_user(lib, hidden, binary):
    nn = lib.nn

    class Binary(nn.Module):
        def __init__(self):
            super().__init__()
            self.words = nn.Embedding(WORDS, hidden)
            self.leaf, self.pair = nn.Linear(hidden, 3 * hidden), nn.Linear(2 * hidden, 5 * hidden)

        def encode(self, tree):
            if isinstance(tree, int):
                i, o, u = self.leaf(self.words(lib.tensor([tree]))).chunk(3, dim=1)
                c = lib.sigmoid(i) * lib.tanh(u)
            else:
                (left_h, left_c), (right_h, right_c) = self.encode(tree[0]), self.encode(tree[1])
                i, o, u, f, g = self.pair(lib.cat([left_h, right_h], dim=1)).chunk(5, dim=1)
                c = lib.sigmoid(i) * lib.tanh(u) + lib.sigmoid(f) * left_c + lib.sigmoid(g) * right_c
            return lib.sigmoid(o) * lib.tanh(c), c

    class ChildSum(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.leaf = nn.Embedding(WORDS, hidden), nn.Linear(hidden, 3 * hidden)
            self.gates, self.forget = nn.Linear(hidden, 3 * hidden), nn.Linear(hidden, hidden)

        def encode(self, tree):
            children = [] if isinstance(tree, int) else [self.encode(child) for child in tree]
            gates = self.gates(sum(h for h, _ in children)) if children else self.leaf(self.words(lib.tensor(tree)))
            i, o, u = gates.chunk(3)
            c = i.sigmoid() * u.tanh()
            for child_h, child_c in children:
                c = c + self.forget(child_h).sigmoid() * child_c
            return o.sigmoid() * c.tanh(), c

    return Binary() if binary else ChildSum()


def seconds(lib, model, count, binary):
    trees = [random_tree(random.randint(10, 50), 2 if binary else 4) for _ in range(count)]
    model.zero_grad()
    start = time.process_time()
    states = map(model.encode, trees) if lib is torch else coldpress.fold(model.encode)(trees)
    lib.stack([h for h, _ in states]).square().sum().backward()
    return (time.process_time() - start) * TREES / count


def compare(hidden, binary):
    """Seconds for PyTorch's loop, for the same code folded, and for `models.TreeLSTM` folded."""
    ours = coldpress.models.TreeLSTM(hidden, hidden, vocab_size=WORDS, binary=binary)
    contenders = [(torch, written_by_a_user(torch, hidden, binary), TREES // SHARE)]
    contenders += [(coldpress, model, TREES) for model in (written_by_a_user(coldpress, hidden, binary), ours)]
    rounds = [[seconds(*each, binary) for each in contenders] for _ in range(WARM_UP + STEPS)]
    return [statistics.median(column) for column in zip(*rounds[WARM_UP:])]


if __name__ == "__main__":
    torch.set_num_threads(1)
    coldpress.set_num_threads(1)
    random.seed(0)
    for hidden in map(int, sys.argv[1:] or (64, 150, 300)):
        for binary in (True, False):
            loop, users, ours = compare(hidden, binary)
            print(
                f"{'binary' if binary else 'child-sum':9} {hidden:3}: PyTorch {loop:5.2f} s; the same code folded "
                f"{users:.2f} s ({loop / users:.1f}x); models.TreeLSTM {ours:.2f} s ({loop / ours:.1f}x)",
                flush=True,
            )
