"""Creates the catalog, the index and the topics."""

from contextlib import closing

from common import changes_topic, open_catalog, options_parser, retry_topic, search_client
from kafka.admin import KafkaAdminClient, NewTopic
from opensearchpy.helpers import bulk

CATEGORIES = ("books", "cameras", "garden", "kitchen", "music", "shoes", "tools", "toys")
SHARDS = 8


def main():
    parser = options_parser(__doc__)
    parser.add_argument("--products", type=int, default=5000)
    parser.add_argument("--partitions", type=int, default=8, help="and so the most consumers")
    options = parser.parse_args()
    products = [
        {
            "id": number,
            "name": f"Product {number}",
            "category": CATEGORIES[number % len(CATEGORIES)],
            "price": 100,
        }
        for number in range(options.products)
    ]
    search = search_client(options)
    if search.indices.exists(index=options.name):
        parser.error(f"the index {options.name} exists: give another --name")
    with open_catalog(options) as catalog, catalog:
        catalog.execute("CREATE TABLE product (id INTEGER PRIMARY KEY, name, category, price)")
        catalog.executemany("INSERT INTO product VALUES (:id, :name, :category, :price)", products)
    settings = {"number_of_shards": SHARDS, "number_of_replicas": 0}
    search.indices.create(
        index=options.name, body={"settings": settings, "mappings": {"_routing": {"required": True}}}
    )
    bulk(
        search,
        (
            {"_index": options.name, "_id": each["id"], "routing": each["category"], "_source": each}
            for each in products
        ),
    )
    with closing(KafkaAdminClient(bootstrap_servers=options.kafka)) as admin:
        admin.create_topics(
            [NewTopic(changes_topic(options), options.partitions, 1), NewTopic(retry_topic(options), 1, 1)]
        )
    print(f"{len(products)} products are in {options.catalog} and in the index {options.name}")


if __name__ == "__main__":
    main()
