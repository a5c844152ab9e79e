"""labelcast's patterns, tags and loss notices, from the unmodified nats-py client.

pip install -r requirements.txt
python client.py nats://127.0.0.1:4222
"""

import argparse
import asyncio

from nats.aio.client import Client
from nats.aio.subscription import Subscription

# $LC.loss asks for notices in line with the data, and for dropping over being disconnected.
WATCHLIST = ["px.AAPL", "px.A*", "**.alarm", "$LC.loss"]
TIMEOUT_SECONDS = 10


async def set_watchlist(client: Client, queue: str) -> None:
    """Make WATCHLIST the queue's patterns. They are in force when this returns."""
    answer = await client.request(
        "$LC.set.watchlist",
        "\n".join(WATCHLIST).encode(),
        headers={"Response-Queue": queue},
        timeout=TIMEOUT_SECONDS,
    )
    if reason := (answer.headers or {}).get("Nats-Service-Error"):
        raise RuntimeError(reason)


async def print_next(name: str, subscription: Subscription) -> None:
    """Print the next message, and any notices of loss that come before it."""
    while (message := await subscription.next_msg(TIMEOUT_SECONDS)).subject == "$LC.loss":
        print(f"lost: {message.data.decode()}")
    print(f"{name}: {message.subject} {message.data.decode()}")


async def main(url: str) -> None:
    """Subscribe in both ways, and receive before and after a reconnect."""
    client = Client()
    queue_subject = client.new_inbox()
    resubscribed = asyncio.Event()

    async def on_reconnect() -> None:
        await set_watchlist(client, queue_subject)
        resubscribed.set()

    # nats-py would otherwise refuse a subject with ** or a * inside a segment.
    await client.connect(url, reconnected_cb=on_reconnect, skip_subject_validation=True)

    # Any pattern, as a plain subscription. The library restores it after a reconnect.
    matches = await client.subscribe("$LC.match.px.[M-Z]*")

    # A list of patterns on one queue. It ends with the connection, so set it on every one.
    queue = await client.subscribe(queue_subject)
    await set_watchlist(client, queue_subject)

    await client.publish("px.MSFT", b"402.10")
    await client.publish("px.AAPL", b"187.25")  # Matches twice, and arrives once.
    await print_next("match", matches)
    await print_next("queue", queue)

    await client.force_reconnect()
    await asyncio.wait_for(resubscribed.wait(), TIMEOUT_SECONDS)
    print("reconnected")

    await client.publish("px.NVDA", b"131.02")
    await client.publish("plant.pump.alarm", b"on")
    await print_next("match", matches)
    await print_next("queue", queue)
    await client.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Subscribe and publish on a labelcast server.")
    parser.add_argument("url", nargs="?", default="nats://127.0.0.1:4222")
    asyncio.run(main(parser.parse_args().url))
