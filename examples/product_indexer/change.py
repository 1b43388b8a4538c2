"""Changes products in the catalog, and publishes each change. Most get a new price; a few a new category."""

import json
from contextlib import closing

from common import changes_topic, open_catalog, options_parser, search_client
from kafka import KafkaProducer
from seed import CATEGORIES


def main():
    parser = options_parser(__doc__)
    parser.add_argument("--changes", type=int, default=5000, help="at most one for each product")
    parser.add_argument("--moves", type=int, default=1, help="how many of them are to another category")
    options = parser.parse_args()
    search = search_client(options)
    shard_of = {
        category: search.search_shards(index=options.name, routing=category)["shards"][0][0]["shard"]
        for category in CATEGORIES
    }
    with open_catalog(options) as catalog, catalog:
        products = catalog.execute(
            "SELECT id, category FROM product ORDER BY id LIMIT ?", (options.changes,)
        ).fetchall()
        catalog.executemany(
            "UPDATE product SET price = price + 1 WHERE id = ?", [(each["id"],) for each in products]
        )
        moved = products[: options.moves]
        for product in moved:
            elsewhere = next(name for name in CATEGORIES if shard_of[name] != shard_of[product["category"]])
            catalog.execute("UPDATE product SET category = ? WHERE id = ?", (elsewhere, product["id"]))
    with closing(KafkaProducer(bootstrap_servers=options.kafka, acks="all")) as producer:
        sends = [
            producer.send(
                changes_topic(options), json.dumps({"product": each["id"]}).encode(), b"%d" % each["id"]
            )
            for each in products
        ]
        for send in sends:
            send.get(timeout=60)
    print(f"{len(products)} changes are published, {len(moved)} of them to another category")


if __name__ == "__main__":
    main()
