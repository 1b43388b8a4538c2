#!/usr/bin/env python3
"""The speed baseline: the script an engineer writes today with json and pandas.

Reads OTLP JSON Lines and counts the gaps of 100 ms or more before, between and after
a span's children. It is vectorised, names no cause and corrects no clock skew.

    pandas_baseline.py FILE
"""

import json
import sys

import pandas as pd

MIN_GAP_NS = 100_000_000
KEY = ["trace", "parent"]


def read(path: str) -> pd.DataFrame:
    rows = []
    with open(path, encoding="utf-8") as lines:
        for line in lines:
            for resource in json.loads(line)["resourceSpans"]:
                for scope in resource["scopeSpans"]:
                    rows += [
                        (
                            s["traceId"],
                            s["spanId"],
                            s.get("parentSpanId", ""),
                            s["name"],
                            int(s["startTimeUnixNano"]),
                            int(s["endTimeUnixNano"]),
                        )
                        for s in scope["spans"]
                    ]
    return pd.DataFrame(rows, columns=["trace", "id", "parent", "name", "start", "end"])


def gap_lengths(spans: pd.DataFrame) -> pd.Series:
    parents = spans[["trace", "id", "start", "end"]].set_axis([*KEY, "opens", "closes"], axis=1)
    kids = spans.merge(parents, on=KEY)
    kids["start"] = kids["start"].clip(kids["opens"], kids["closes"])
    kids["end"] = kids["end"].clip(kids["opens"], kids["closes"])
    kids["family"] = kids.groupby(KEY, sort=False).ngroup()
    kids = kids.sort_values(["family", "start"])
    kids["reach"] = kids.groupby("family")["end"].cummax()
    first = kids["family"] != kids["family"].shift(fill_value=-1)
    last = first.shift(-1, fill_value=True)
    before = kids["start"] - kids["reach"].shift(fill_value=0).where(~first, kids["opens"])
    lengths = pd.concat([before, (kids["closes"] - kids["reach"])[last]])
    return lengths[lengths >= MIN_GAP_NS]


if __name__ == "__main__":
    table = read(sys.argv[1])
    gaps = gap_lengths(table)
    print(json.dumps({"spans": len(table), "gaps": len(gaps), "hidden_ms": gaps.sum() / 1e6}))
