"""Opens damaged copies of a model under caps on time and memory, and prints whatever is not our error.

python mutating.py PATH COUNT SCRATCH
"""

import io
import random
import re
import resource
import shutil
import signal
import sys
import traceback
import warnings
import zipfile
from pathlib import Path

import coldpress
from coldpress._conversion.inspecting import inspect_model
from coldpress._formats.errors import InputError

SECONDS, GROWTH = 10, 1500 << 20  # of processor time for one file, and of the largest resident memory
EXTREMES = [b"\xff" * 8, b"\xff\xff\xff\x7f", b"\x00\x00\x00\x80", b"\xff\xff\xff\xff\x0f", b"\x00" * 4, b"\x7f"]
NUMBERS = [b"0", b"-1", b"2", b"65536", b"2147483647", b"99999999999999999999", b"1e308", b"null", b"[]", b'"x"']


class TooSlow(BaseException):
    pass


def mutated(data, chance):
    if zipfile.is_zipfile(io.BytesIO(data)) and chance.random() < 0.8:  # or its checksums would catch everything
        with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(packed := io.BytesIO(), "w") as new:
            (victim,) = chance.choices(old.infolist(), [each.file_size**0.5 for each in old.infolist()])
            for each in old.infolist():
                new.writestr(each.filename, mutated(old.read(each), chance) if each is victim else old.read(each))
        return packed.getvalue()
    data = bytearray(data)
    for _ in range(chance.choice((1, 1, 1, 2, 8))):
        # Descriptions lie mostly near the ends, and weights between them.
        place = int(len(data) * chance.choice((chance.random(), chance.random() ** 4, 1 - chance.random() ** 4)))
        kind, span = chance.randrange(8), chance.choice((1, 2, 4, 16, 200))
        if kind == 0:
            del data[place:]
        elif kind == 1:
            del data[place : place + span]
        elif kind == 2:
            data[place:place] = data[place : place + span] * chance.choice((1, 300))
        elif kind == 3:
            extreme = chance.choice(EXTREMES)
            data[place : place + len(extreme)] = extreme
        elif kind < 6 and data[:200].isascii() and (number := re.compile(rb"\d+").search(bytes(data), place)):
            data[number.start() : number.end()] = chance.choice(NUMBERS)
        elif place < len(data):
            data[place] ^= 1 << chance.randrange(8)
    return bytes(data)


def interrupt(*_):
    raise TooSlow


def main(path, count, scratch):
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, interrupt)
    copy = shutil.copytree(path.parent, scratch / "copy") / path.name
    coldpress.load_model(copy)
    inspect_model(copy, None, (), {})
    name, model, weights = coldpress._readers.registry.resolve(copy, None)
    files = [each.path for each in (model, weights) if each and each.path.is_file()] or [copy]
    files += [each for each in sorted(copy.parent.glob("variables/*")) if name == "tensorflow"]
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    resource.setrlimit(resource.RLIMIT_DATA, (16 << 30, 16 << 30))
    for seed in range(count):
        chance = random.Random(seed)
        file = chance.choice(files)
        original = file.read_bytes()
        file.write_bytes(mutated(original, chance))
        print(f"seed {seed}", file=sys.stderr, flush=True)
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        try:
            coldpress.load_model(copy)
            if seed % 4 == 0:
                inspect_model(copy, None, (), {})
        except InputError:
            pass
        except (Exception, TooSlow):
            print(f"seed {seed}, {file.name}: {traceback.format_exc(-3)}")
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        if (peak := resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10) > before + GROWTH:
            print(f"seed {seed}, {file.name}: it took {peak >> 20} MB")
            before = peak
        file.write_bytes(original)


if __name__ == "__main__":
    sys.path.pop(0)
    main(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
