"""Runs inside MicroPython: the firmware's modules are proxies, whose calls `interpreter.py` answers.

Requests go out on stderr and replies come in on stdin, as lines of JSON. What the firmware would put on the
Python heap is allocated here, so that the real collector decides whether it fits.
"""

import gc
import sys

import uarray
import ujson
import ustruct

ERRORS = (AttributeError, KeyboardInterrupt, MemoryError, OSError, RuntimeError, TypeError, ValueError)
# Users report 494 KiB free of MaixPy's 512, of which 6 go to the collector's tables.
USED_AT_START_BYTES = 12 << 10


class Proxy:
    def __init__(self, handle):
        self.handle, self.blocks = handle, {}

    def __getattr__(self, name):
        if name in self.constants:
            return self.constants[name]
        return lambda *values, **keywords: call(self, name, values, keywords)

    def update(self, state, relative):
        """Blocks are shared with the object that it was made from."""
        self.constants = state["constants"]
        self.blocks = {key: relative.blocks.get(key) or bytearray(size) for key, size in state["blocks"]}
        return self


class Fmap:
    """MaixPy's output, which points into working memory. It has neither a length nor iteration."""

    def __init__(self, path, code, count):
        self.file, self.count = open(path, "rb"), count  # noqa: PTH123, SIM115
        self.one, self.size = uarray.array(code, [0]), ustruct.calcsize(code)

    def __iter__(self):
        raise TypeError("'kpu_fmap' object isn't iterable")

    def __getitem__(self, index):
        if isinstance(index, slice):
            start, stop, step = index.indices(self.count)
            if step != 1:
                raise OSError("only slices with step=1 (aka None) are supported")
            values = [None] * (stop - start)
            for at in range(start, stop):
                values[at - start] = self[at]
            # The firmware's is always a tuple, but it makes that without a second copy.
            return tuple(values) if len(values) <= 1024 else values
        if not -self.count <= index < self.count:
            raise IndexError("kpu_fmap index out of range")
        self.file.seek(index % self.count * self.size)
        self.file.readinto(self.one)
        return self.one[0]


def sent(value):
    if isinstance(value, Proxy):
        return {"handle": value.handle}
    if isinstance(value, list):
        with open("list.bin", "wb") as file:  # noqa: PTH123
            for number in value:
                file.write(ustruct.pack("f", number))
        return {"list": "list.bin"}
    return value


def received(value, relative):
    if not isinstance(value, dict):
        return value
    if "several" in value:
        return [received(each, relative) for each in value["several"]]
    if "handle" in value:
        return (relative if value["handle"] == relative.handle else Proxy(value["handle"])).update(
            value, relative
        )
    values = Fmap(value["path"], value["code"], value["count"])
    return listed(values) if value["listed"] else values


def listed(values):
    """As CanMV does it: the list doubles as it grows, and nothing but the floats is allocated on the way."""
    grown = []
    while values.file.readinto(values.one):
        grown.append(values.one[0])
    values.file.close()
    return grown


def call(proxy, name, values, keywords):
    request = [proxy.handle, name, [sent(each) for each in values], {k: sent(v) for k, v in keywords.items()}]
    sys.stderr.write(ujson.dumps(request) + "\n")
    reply = ujson.loads(sys.stdin.readline())
    if "error" in reply:
        raise next(kind for kind in ERRORS if kind.__name__ == reply["error"])(reply["message"])
    proxy.update(reply["receiver"], proxy)
    return received(reply["result"], proxy)


def main():
    for name, state in ujson.loads(sys.stdin.readline()).items():
        module = Proxy(state["handle"])
        sys.modules[name] = module.update(state, module)
        for key, member in module.constants.items():
            module.constants[key] = received(member, module)
    gc.collect()
    globals()["ballast"] = bytearray(max(USED_AT_START_BYTES - gc.mem_alloc(), 0))
    # The IDE keeps a script's text on the heap while it runs.
    with open("script.py", "rb") as file:  # noqa: PTH123
        text = file.read(file.seek(0, 2) + file.seek(0))
    try:
        exec(text, {"__name__": "__main__"})
    except KeyboardInterrupt:
        print("stopped")
    except Exception as error:
        sys.print_exception(error, sys.stdout)
        sys.exit(1)


main()
