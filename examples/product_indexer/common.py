"""What the indexer and its tools share: their options, the catalog, and the shape of a change."""

import argparse
import json
import sqlite3
import time
from contextlib import closing

from opensearchpy import OpenSearch

LOOKUP_SECONDS = 0.02  # the catalog stands in for a product service across the network


def options_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--kafka", required=True, metavar="HOST:PORT")
    parser.add_argument("--opensearch", required=True, metavar="URL")
    parser.add_argument("--catalog", default="catalog.db", help="the SQLite file of products")
    parser.add_argument(
        "--name", default="products", help="of the index; the topics and groups begin with it"
    )
    return parser


def changes_topic(options):
    return f"{options.name}.changes"


def retry_topic(options):
    return f"{options.name}.retry"


def search_client(options):
    return OpenSearch(options.opensearch, timeout=60, max_retries=0)


def open_catalog(options):
    connection = sqlite3.connect(options.catalog, timeout=60)
    connection.row_factory = sqlite3.Row
    return closing(connection)


def look_up(catalog, product_id):
    """The product as it is now, or None."""
    time.sleep(LOOKUP_SECONDS)
    row = catalog.execute("SELECT * FROM product WHERE id = ?", (product_id,)).fetchone()
    return row and dict(row)


def product_id_in(record):
    """The product that a record is about, or None if the record is not a change."""
    try:
        product_id = json.loads(record.value)["product"]
    except (ValueError, KeyError, TypeError):
        return None
    return product_id if isinstance(product_id, int) and abs(product_id) < 2**63 else None
