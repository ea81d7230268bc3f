"""The inline gate: holds each frame until Zeek and the judge have judged it."""
