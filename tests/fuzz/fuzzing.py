"""Run an atheris target for a bounded time, from seeds, in a scratch corpus."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import atheris


def run(target, seeds, words):
    """A crash is saved as ``crash-*``; give that file as an argument to repeat it."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("inputs", nargs="*", help="run these files instead")
    options = parser.parse_args()
    if options.inputs:
        for path in options.inputs:
            target(Path(path).read_bytes())
        return
    with tempfile.TemporaryDirectory() as scratch:
        corpus, dictionary = Path(scratch, "corpus"), Path(scratch, "words")
        corpus.mkdir()
        for number, seed in enumerate(seeds):
            (corpus / str(number)).write_bytes(os.fsencode(seed))
        escaped = ("".join(f"\\x{byte:02x}" for byte in w.encode()) for w in words)
        dictionary.write_text("".join(f'"{word}"\n' for word in escaped))
        flags = [
            f"-max_total_time={options.seconds}",
            f"-dict={dictionary}",
            *("-max_len=1024", "-timeout=60", "-verbosity=0", "-print_final_stats=1"),
        ]
        atheris.Setup([sys.argv[0], *flags, str(corpus)], target)
        atheris.Fuzz()
