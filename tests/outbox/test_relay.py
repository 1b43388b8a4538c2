"""Claims on rows, retries, back-off and dead letters, on each database."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import sqlalchemy as sa

from otel_gap.demo.broker import TOPIC_AUTHORIZATION_FAILED
from otel_gap.outbox import OutboxError
from otel_gap.outbox.sql_store import RECORDS, RetryOutcome, SqlStore
from tests.outbox.support import id_of, make_due, new_row, read, resend, resender, rows, update


def test_copies_that_start_together_make_one_table_and_claim_each_row_once(sql_url):
    def claim_all(store):
        claimed = []
        while batch := store.claim(lease=600).rows:
            claimed += [row.id for row in batch]
        store.database.close()
        return claimed

    stores = [SqlStore(sql_url) for _ in range(4)]
    batches = [[new_row() for _ in range(400)] for _ in stores]
    with ThreadPoolExecutor(len(stores)) as threads:
        list(threads.map(SqlStore.add, stores, batches))
        claimed = [message_id for ids in threads.map(claim_all, stores) for message_id in ids]
    assert sorted(claimed) == sorted(row.id for batch in batches for row in batch)


def test_a_row_that_commits_late_with_a_lower_id_is_not_skipped(sql):
    early, late = replace(new_row(), id="f" * 32), replace(new_row(), id="0" * 32)
    sql.add([early, new_row(due_after=600)])
    assert [row.id for row in sql.claim(lease=600).rows] == [early.id]
    sql.add([late])
    assert [row.id for row in sql.claim(lease=600).rows] == [late.id]


def test_after_its_lease_a_relay_cannot_change_the_row_or_bring_it_back(sql):
    row = new_row()
    sql.add([row])
    stale = sql.claim(lease=600)
    make_due(sql)
    current = sql.claim(lease=600)
    (claimed,) = current.rows
    sql.settle_claim(stale.token, {row.id: RetryOutcome(9, None, "stale")})
    assert (claimed.id, rows(sql)[row.id].retry_count, sql.dead_letters(1)) == (row.id, 0, [])
    sql.delete([row.id])
    sql.settle_claim(current.token, {row.id: RetryOutcome(1, 5, None)})
    assert rows(sql) == {}


def test_a_batch_is_bounded_in_bytes(sql, monkeypatch):
    monkeypatch.setattr("otel_gap.outbox.sql_store._BATCH_BYTES", 2500)
    sql.add([replace(new_row(), entry=bytes(1000)) for _ in range(5)])
    assert [len(sql.claim(lease=600).rows) for _ in range(3)] == [3, 2, 0]


def test_an_unconfirmed_message_backs_off_becomes_a_dead_letter_and_can_be_requeued(sql, broker):
    row = new_row()
    sql.add([row])
    waits = []
    with resender(sql, broker.bootstrap, max_retries=3, backoff=1000) as relay:
        for _ in range(3):
            assert resend(relay) == {"sent": 1}
            assert not resend(relay)
            stored = rows(sql)[row.id]
            waits.append((stored.retry_count, (stored.due_at - stored.updated_at).total_seconds()))
            make_due(sql)
        assert waits == [(1, 1000), (2, 2000), (3, 3600)]
        assert resend(relay) == {"dead": 1}
        assert not resend(relay)
        assert sql.measure() == (0, 0, 1)
        assert sql.dead_letters(5)[0].error == "Kafka took it, but no consumer confirmed it"

        assert list(sql.requeue_dead()) == [[row.id]]
        assert resend(relay) == {"sent": 1}
    assert [id_of(record) for record in read(broker.bootstrap, 4)] == [row.id] * 4


def test_a_refusal_is_kept_as_the_reason_and_does_not_poison_the_producer(sqlite_url, broker):
    sql, row = SqlStore(sqlite_url), new_row()
    sql.add([row])
    broker.fail_next(TOPIC_AUTHORIZATION_FAILED)  # only a producer that waits for acks hears of it
    with resender(sql, broker.bootstrap) as relay:
        assert resend(relay) == {"failed": 1}
        assert "TopicAuthorizationFailed" in rows(sql)[row.id].last_error
        make_due(sql)
        assert resend(relay) == {"sent": 1}
    assert rows(sql)[row.id].last_error is None


def test_with_no_broker_the_attempt_fails_and_the_row_stays(sqlite_url, nowhere):
    sql, row = SqlStore(sqlite_url), new_row()
    sql.add([row])
    with resender(sql, nowhere, options={}, lease=1) as relay:
        assert resend(relay) == {"failed": 1}
    assert rows(sql)[row.id].retry_count == 1


def test_a_send_that_would_outlast_the_lease_is_given_up_with_its_producer(sqlite_url, broker):
    sql, row = SqlStore(sqlite_url), new_row()
    with resender(sql, broker.bootstrap) as relay:
        sql.add([new_row()])
        assert resend(relay) == {"sent": 1}
        thread = relay._producer._client._sender
        relay._lease = 0.6
        broker.delay_next(600)
        sql.add([row])
        assert resend(relay) == {"failed": 1}
    assert rows(sql)[row.id].last_error == "Kafka did not answer in time"
    thread.join(60)
    assert not thread.is_alive()


def test_bad_rows_do_not_hold_up_good_ones(sql, broker):
    good, too_large = new_row(), new_row(bytes(2**21))
    damaged = new_row(b"some text that is long enough to be cut")
    later_format = new_row()
    sql.add([replace(damaged, entry=damaged.entry[:-5]), too_large, later_format, good])
    update(sql, RECORDS.c.id == later_format.id, format_version=2)
    with resender(sql, broker.bootstrap) as relay:
        assert resend(relay) == {"sent": 1, "failed": 1, "dead": 1}
    stored = rows(sql)
    assert "damaged" in stored[damaged.id].last_error
    assert "MessageSizeTooLarge" in stored[too_large.id].last_error
    assert (stored[later_format.id].retry_count, stored[later_format.id].claim_token) == (0, None)
    assert id_of(read(broker.bootstrap, 1)[0]) == good.id


def test_requeuing_takes_all_that_match_and_no_others(sql):
    dead = [new_row(due_after=None) for _ in range(520)]
    other_topic, waiting = new_row(topic="other", due_after=None), new_row(due_after=600)
    sql.add([*dead, other_topic, waiting])
    assert list(sql.requeue_dead(ids=[dead[0].id, waiting.id])) == [[dead[0].id]]
    assert [len(batch) for batch in sql.requeue_dead(topic="coupons")] == [500, 19]
    assert [letter.id for letter in sql.dead_letters(10)] == [other_topic.id]


def test_someone_elses_table_of_the_same_name_is_left_alone(sqlite_url):
    with sa.create_engine(sqlite_url).begin() as connection:
        connection.exec_driver_sql("CREATE TABLE retry_push_record (id TEXT, message TEXT)")
    with pytest.raises(OutboxError, match="belongs to something else"):
        SqlStore(sqlite_url).add([new_row()])
