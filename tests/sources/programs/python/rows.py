"""The rows of trace.tsv, grouped into the spans that each process records."""

import csv
import sys
from types import SimpleNamespace

START = 1772366400


def by_service():
    services = {}
    with open(sys.argv[1], encoding="utf-8") as file:
        for cells in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
            row = SimpleNamespace(**{key: None if cell == "-" else cell for key, cell in cells.items()})
            row.start, row.end = START + int(row.start_ms) / 1000, START + int(row.end_ms) / 1000
            row.attributes = dict(pair.split("=") for pair in row.attributes.split(","))
            services.setdefault(row.service, []).append(row)
    return services
