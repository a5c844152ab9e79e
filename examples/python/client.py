"""labelcast's patterns, tags, loss notices and failover, from the unmodified nats-py client.

pip install -r requirements.txt
python client.py nats://127.0.0.1:4222
python client.py nats://127.0.0.1:4222,nats://127.0.0.1:4223 'iex.T.*' --positions

Without patterns it gives a short tour. With them it prints what matches, on whichever server is up.
"""

import argparse
import asyncio
import sys

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

TIMEOUT_SECONDS = 10


class Watchlist:
    """Patterns on one response queue, which resumes where it was after each reconnect."""

    def __init__(self, client: Client, patterns: list[str], options: dict[str, str]) -> None:
        self.client, self.patterns, self.options = client, patterns, options
        self.positions: dict[str, str] = {}
        self.messages: asyncio.Queue[Msg] = asyncio.Queue()
        self.queue: Subscription | None = None

    async def subscribe(self) -> None:
        """Call on every connection, since patterns end with it."""
        # A new queue, because what the library still holds of the old one will be replayed.
        old, self.queue = self.queue, None
        if old:
            await old.unsubscribe()
        inbox = self.client.new_inbox()
        self.queue = await self.client.subscribe(inbox, cb=self.on_message)
        headers = {"LC-Positions": "on", **self.options}
        # A client that wants last values gets them again instead.
        if self.positions and "LC-Last" not in headers:
            headers["LC-After"] = ",".join(self.positions.values())
        # $LC.loss asks for notices in line with the data, and for dropping over being disconnected.
        await self.client.publish("$LC.set.notices", b"$LC.loss", headers={"Response-Queue": inbox})
        body = "\n".join(self.patterns).encode()
        await self.client.publish("$LC.set.watchlist", body, reply=inbox, headers=headers)

    async def on_message(self, message: Msg) -> None:
        """Keep the latest position of each feed, which the first field names."""
        if position := (message.headers or {}).get("LC-Position"):
            self.positions[position.split()[0]] = position
        self.messages.put_nowait(message)

    async def next(self) -> Msg:
        """Return a message, a notice, a $LC.position, or the answer to `subscribe`."""
        message = await self.messages.get()
        reason = (message.headers or {}).get("Nats-Service-Error")
        if reason and message.subject.startswith("_INBOX."):
            raise RuntimeError(reason)
        return message


async def connect(servers: str, patterns: list[str], options: dict[str, str]) -> Watchlist:
    """Connect to the first server that answers, and move to another whenever that one fails."""
    watchlist = Watchlist(Client(), patterns, options)
    await watchlist.client.connect(
        servers.split(","),
        reconnected_cb=watchlist.subscribe,
        # Take the servers in turn, since one that has just restarted has no history.
        dont_randomize=True,
        max_reconnect_attempts=-1,
        reconnect_time_wait=1,
        # A silent server must be given up well within the others' history.
        ping_interval=3,
        # nats-py would otherwise refuse a subject with ** or a * inside a segment.
        skip_subject_validation=True,
    )
    await watchlist.subscribe()
    return watchlist


async def follow(watchlist: Watchlist, shows_positions: bool) -> None:
    """Print each message's label, its payload in hex, and what the server says of it."""
    names = ["LC-Position", "LC-Time", "LC-Age"] if shows_positions else []
    while message := await watchlist.next():
        if message.subject.startswith("_INBOX."):
            print("subscribed", file=sys.stderr)
        elif message.subject == "$LC.loss":
            print(f"lost: {message.data.decode()}", flush=True)
        elif message.subject != "$LC.position" or shows_positions:
            values = [value for name in names if (value := (message.headers or {}).get(name))]
            print(message.subject, message.data.hex(), *values, sep="\t", flush=True)


async def tour(servers: str) -> None:
    """Subscribe in both ways, and receive before and after a reconnect."""
    watchlist = await connect(servers, ["px.AAPL", "px.A*", "**.alarm"], {})
    client = watchlist.client
    # Any pattern, as a plain subscription. The library restores it, but it cannot resume.
    matches = await client.subscribe("$LC.match.px.[M-Z]*")

    async def next_in_queue(prefix: str) -> Msg:
        while not (message := await watchlist.next()).subject.startswith(prefix):
            pass
        return message

    def show(name: str, message: Msg) -> None:
        print(f"{name}: {message.subject} {message.data.decode()}")

    await next_in_queue("_INBOX.")
    await client.publish("px.MSFT", b"402.10")
    await client.publish("px.AAPL", b"187.25")  # Matches twice, and arrives once.
    show("match", await matches.next_msg(TIMEOUT_SECONDS))
    show("queue", await next_in_queue("px."))

    await client.force_reconnect()
    await next_in_queue("_INBOX.")
    print("reconnected")

    await client.publish("px.NVDA", b"131.02")
    await client.publish("plant.pump.alarm", b"on")
    show("match", await matches.next_msg(TIMEOUT_SECONDS))
    show("queue", await next_in_queue("plant."))
    await client.close()


async def main() -> None:
    """Give the tour, or follow the patterns on the command line."""
    parser = argparse.ArgumentParser(description="Subscribe on labelcast servers.")
    parser.add_argument("servers", nargs="?", default="nats://127.0.0.1:4222", help="URL,URL")
    parser.add_argument("patterns", nargs="*")
    parser.add_argument("--positions", action="store_true", help="print positions, times and ages")
    parser.add_argument("--last", action="store_true", help="begin with each label's last value")
    parser.add_argument("--every", metavar="TIME", help="at most one message a label in each TIME")
    args = parser.parse_intermixed_args()
    if not args.patterns:
        return await asyncio.wait_for(tour(args.servers), 3 * TIMEOUT_SECONDS)
    options = {"LC-Last": "on"} if args.last else {}
    if args.every:
        options["LC-Every"] = args.every
    await follow(await connect(args.servers, args.patterns, options), args.positions)


if __name__ == "__main__":
    asyncio.run(main())
