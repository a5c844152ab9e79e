"""Streams through nats-py. streams.rs runs it, and says what it must print."""

import asyncio
import sys

from nats.aio.client import Client
from nats.js import JetStreamContext
from nats.js.api import ConsumerConfig, DeliverPolicy
from nats.js.errors import KeyWrongLastSequenceError, NotFoundError

PATIENCE_SECONDS = 60
BULK = 600


async def publish(js: JetStreamContext) -> None:
    await js.add_stream(name="S", subjects=["s.>"], max_age=3600)
    acks = [await js.publish(f"s.{key}", b"x", headers={"Nats-Msg-Id": key}) for key in "abca"]
    print("published", *(ack.seq for ack in acks), "duplicate", bool(acks[3].duplicate))
    print("got", (await js.get_msg("S", 2)).subject)
    try:
        await js.stream_info("T")
    except NotFoundError as error:
        print("missing", error.err_code)


async def consume(js: JetStreamContext) -> None:
    puller = await js.pull_subscribe("s.>", durable="pull")
    first, second = await puller.fetch(2, PATIENCE_SECONDS)
    await first.ack_sync(PATIENCE_SECONDS)
    await second.nak()
    rest = await puller.fetch(2, PATIENCE_SECONDS)
    print("pulled", *(f"{it.subject}/{it.metadata.num_delivered}" for it in [first, second, *rest]))

    config = ConsumerConfig(deliver_policy=DeliverPolicy.LAST)
    pushed = await js.subscribe("s.*", durable="push", config=config)
    print("pushed", (await pushed.next_msg(PATIENCE_SECONDS)).subject)
    await pushed.unsubscribe()

    await asyncio.gather(*(js.publish("s.bulk", bytes(10_000)) for _ in range(BULK)))
    ordered = await js.subscribe("s.bulk", ordered_consumer=True)
    seqs = [
        (await ordered.next_msg(PATIENCE_SECONDS)).metadata.sequence.stream for _ in range(BULK)
    ]
    print("ordered", seqs == list(range(4, 4 + BULK)))


async def keep_values(js: JetStreamContext) -> None:
    bucket = await js.create_key_value(bucket="K", history=3, direct=True)
    for key, value in zip("aabc", "1234", strict=True):
        await bucket.put(key, value.encode())
    await bucket.purge("c")
    try:
        await bucket.update("a", b"5", last=1)
    except KeyWrongLastSequenceError:
        print("stale update refused")
    history = [(entry.value or b"").decode() for entry in await bucket.history("a")]
    print("value", ((await bucket.get("a")).value or b"").decode(), "history", *history)
    print("keys", *await bucket.keys())


async def main() -> None:
    client = Client()
    await client.connect(sys.argv[1], connect_timeout=PATIENCE_SECONDS)
    js = client.jetstream(timeout=PATIENCE_SECONDS)
    await publish(js)
    await consume(js)
    await keep_values(js)
    await client.close()


if __name__ == "__main__":
    asyncio.run(main())
