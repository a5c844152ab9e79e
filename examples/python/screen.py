"""A price screen for IEX TOPS, on the unmodified nats-py client.

docs/guides/price-screen.md explains it.

pip install -r requirements.txt
python screen.py AAPL AMZN FB QCOM
"""

import argparse
import asyncio
import contextlib
import struct
import sys
from dataclasses import dataclass

from nats.aio.client import Client
from nats.aio.msg import Msg

# Both messages begin with 18 bytes of type, flags, time and symbol.
QUOTE = struct.Struct("<18x4xqq")  # The bid and the ask, after the bid's size.
TRADE = struct.Struct("<18x4xq")  # The price, after the size.
PRICE_UNITS_PER_DOLLAR = 10_000
REDRAW_MILLISECONDS = 100
TIMEOUT_SECONDS = 10
CLEAR_TERMINAL = "\x1b[H\x1b[J"


@dataclass
class Row:
    """The newest prices of one symbol. As in the feed, 0 means that there is none."""

    symbol: str
    bid: int = 0
    ask: int = 0
    last: int = 0


def dollars(price: int) -> str:
    """Format a price of the feed."""
    return f"{price / PRICE_UNITS_PER_DOLLAR:.2f}" if price else "-"


class Screen:
    """The rows, and the callbacks that keep them up to date."""

    def __init__(self, symbols: list[str], count: int | None) -> None:
        # A row is found by the last segment of a label, in which a symbol's dot is escaped.
        self.rows = {symbol.replace(".", "%2E"): Row(symbol) for symbol in symbols}
        self.last_notice = ""
        self.received = 0
        self.count = count

    async def on_price(self, message: Msg) -> None:
        """Put a quote or a trade into its row."""
        _, kind, symbol = message.subject.split(".")
        row = self.rows[symbol]
        if kind == "Q":
            row.bid, row.ask = QUOTE.unpack_from(message.data)
        else:
            (row.last,) = TRADE.unpack_from(message.data)
        self.received += 1

    async def on_loss(self, message: Msg) -> None:
        """Keep the newest loss notice, to show below the rows."""
        self.last_notice = message.data.decode()

    def is_done(self) -> bool:
        """Say whether as many prices have come as were asked for."""
        return self.count is not None and self.received >= self.count

    def draw(self) -> None:
        """Print the table, over the previous one if the output is a terminal."""
        lines = [f"{'SYMBOL':8}{'BID':>12}{'ASK':>12}{'LAST':>12}"]
        for row in self.rows.values():
            prices = "".join(f"{dollars(price):>12}" for price in (row.bid, row.ask, row.last))
            lines.append(f"{row.symbol:8}{prices}")
        lines.append(f"{self.received} updates {self.last_notice}".rstrip())
        print(CLEAR_TERMINAL if sys.stdout.isatty() else "", "\n".join(lines), sep="", flush=True)


async def main(url: str, screen: Screen) -> None:
    """Subscribe, and redraw until the screen is done or interrupted."""
    client = Client()
    await client.connect(url, max_reconnect_attempts=-1)
    try:
        await client.subscribe("$LC.loss", cb=screen.on_loss)
        # Each begins with the last quote and trade, and then has at most one of each for a redraw.
        # The library restores them after a reconnect, which brings the last values again.
        for symbol in screen.rows:
            subject = f"$LC.every.{REDRAW_MILLISECONDS}ms.iex.[QT].{symbol}"
            await client.subscribe(subject, cb=screen.on_price)
        await client.flush(TIMEOUT_SECONDS)
        print("subscribed", file=sys.stderr)

        while not screen.is_done():
            if sys.stdout.isatty():
                screen.draw()
            await asyncio.sleep(REDRAW_MILLISECONDS / 1000)
    finally:
        screen.draw()
        await client.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Show the newest IEX prices of some symbols.")
    parser.add_argument("symbols", nargs="+", metavar="SYMBOL")
    parser.add_argument("--server", default="nats://127.0.0.1:4222")
    parser.add_argument("--count", type=int, help="exit after this many quotes and trades")
    arguments = parser.parse_args()
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(main(arguments.server, Screen(arguments.symbols, arguments.count)))
