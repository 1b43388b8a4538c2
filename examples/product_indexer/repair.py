"""Works off the retry topic: indexes each product on its new shard, and deletes it from the old."""

from contextlib import closing

from common import look_up, open_catalog, options_parser, product_id_in, retry_topic, search_client
from kafka import KafkaConsumer, TopicPartition


def repair(search, index, product):
    search.index(index=index, id=product["id"], routing=product["category"], body=product)
    stale = {
        "filter": {"ids": {"values": [product["id"]]}},
        "must_not": {"term": {"_routing": product["category"]}},
    }
    search.indices.refresh(index=index)
    search.delete_by_query(index=index, body={"query": {"bool": stale}}, refresh=True)


def main():
    options = options_parser(__doc__).parse_args()
    search = search_client(options)
    partition = TopicPartition(retry_topic(options), 0)
    consumer = KafkaConsumer(
        bootstrap_servers=options.kafka,
        group_id=f"{options.name}.repair",
        enable_auto_commit=False,
        auto_offset_reset="earliest",
    )
    repaired = 0
    with closing(consumer), open_catalog(options) as catalog:
        consumer.assign([partition])
        end = consumer.end_offsets([partition])[partition]
        while consumer.position(partition) < end:
            for record in consumer.poll(1000).get(partition, ()):
                if product := look_up(catalog, product_id_in(record)):
                    repair(search, options.name, product)
                    repaired += 1
                else:
                    print(f"offset {record.offset} names no product in the catalog")
            consumer.commit()
    print(f"{repaired} repaired")


if __name__ == "__main__":
    main()
