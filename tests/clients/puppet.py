"""The puppet for nats-py. client.rs describes its commands and reports."""

import asyncio
import json
import ssl
import sys
from typing import Any

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error, NoRespondersError

PATIENCE_SECONDS = 60


def report(source: str, fields: dict[str, str]) -> None:
    print(json.dumps({"from": source, **fields}), flush=True)


def describe(message: Msg) -> dict[str, str]:
    return {
        "subject": message.subject,
        "reply": message.reply,
        "header": (message.headers or {}).get("Trace", ""),
        "data": message.data.decode(),
    }


async def connect(client: Client, command: dict[str, Any]) -> None:
    async def status(event: object) -> None:
        report("status", {"text": str(event)})

    async def on_reconnect() -> None:
        await status("reconnected")

    async def on_lame_duck() -> None:
        await status("lame duck")

    tls = None
    if "ca" in command:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(command["ca"])
    await client.connect(
        command["url"],
        no_echo=not command.get("echo", True),
        user=command.get("user"),
        password=command.get("password"),
        tls=tls,
        tls_handshake_first=command.get("tls_first", False),
        error_cb=status,
        reconnected_cb=on_reconnect,
        lame_duck_mode_cb=on_lame_duck,
        # The library would otherwise try a wrong password again and again.
        allow_reconnect="user" not in command,
        connect_timeout=PATIENCE_SECONDS,
        reconnect_time_wait=0,
        max_reconnect_attempts=-1,
        skip_subject_validation=True,
    )


async def obey(client: Client, command: dict[str, Any]) -> dict[str, str]:
    async def on_message(message: Msg) -> None:
        report(command["name"], describe(message))

    subject, data = command.get("subject", ""), command.get("data", "").encode()
    match command["do"]:
        case "connect":
            await connect(client, command)
        case "subscribe":
            subscription = await client.subscribe(subject, command.get("queue", ""), on_message)
            if "max" in command:
                await subscription.unsubscribe(command["max"])
        case "publish":
            headers = {"Trace": command["header"]} if "header" in command else None
            await client.publish(subject, data, headers=headers)
        case "request":
            headers = {"Response-Queue": command["queue"]} if "queue" in command else None
            return describe(await client.request(subject, data, PATIENCE_SECONDS, headers=headers))
        case "flush":
            await client.flush(PATIENCE_SECONDS)
        case "drain":
            await client.drain()
        case verb:
            raise ValueError(f"unknown command {verb}")
    return {}


async def main() -> None:
    client = Client()
    while line := await asyncio.to_thread(sys.stdin.readline):
        try:
            report("answer", await obey(client, json.loads(line)))
        except NoRespondersError:
            report("answer", {"error": "no responders"})
        except Error as error:
            report("answer", {"error": str(error)})


if __name__ == "__main__":
    asyncio.run(main())
