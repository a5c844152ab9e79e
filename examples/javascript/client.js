// labelcast's patterns, tags, loss notices and failover, from the unmodified nats.js client.
//
//     npm install
//     node client.js nats://127.0.0.1:4222
//     node client.js nats://127.0.0.1:4222,nats://127.0.0.1:4223 'iex.T.*' --positions
//
// Without patterns it gives a short tour. With them it prints what matches, on whichever server is
// up, and takes --positions, --last and --every TIME.

import { EventEmitter, on } from "node:events";
import { parseArgs } from "node:util";
import { connect, createInbox, headers } from "@nats-io/transport-node";

/** @import { Msg, MsgHdrs, NatsConnection, Subscription } from "@nats-io/transport-node" */

/**
 * @param {Record<string, string>} fields
 * @returns {MsgHdrs}
 */
function headersOf(fields) {
  const block = headers();
  for (const [name, value] of Object.entries(fields)) block.set(name, value);
  return block;
}

/** Patterns on one response queue, which resumes where it was after each reconnect. */
class Watchlist {
  /** @type {Map<string, string>} */
  #positions = new Map();
  /** @type {Subscription | undefined} */
  #queue;
  #events = new EventEmitter();
  #messages = on(this.#events, "message");

  /**
   * @param {NatsConnection} client
   * @param {string[]} patterns
   * @param {Record<string, string>} options
   */
  constructor(client, patterns, options) {
    this.client = client;
    this.patterns = patterns;
    this.options = options;
    this.#keepSubscribed().catch((error) => this.#events.emit("error", error));
  }

  /** Patterns end with the connection, so this sets them on every one. */
  async #keepSubscribed() {
    this.#subscribe();
    for await (const status of this.client.status()) {
      if (status.type === "reconnect") this.#subscribe();
    }
  }

  #subscribe() {
    // A new queue, because whatever may still come on the old one will be replayed.
    this.#queue?.unsubscribe();
    const inbox = createInbox();
    this.#queue = this.client.subscribe(inbox, {
      callback: (error, message) => {
        // Keep the latest position of each feed, which the first field names.
        const position = error ? "" : message.headers?.get("LC-Position");
        if (position) this.#positions.set(position.split(" ")[0], position);
        this.#events.emit(error ? "error" : "message", error ?? message);
      },
    });
    const options = headersOf({ "LC-Positions": "on", ...this.options });
    // A client that wants last values gets them again instead.
    if (this.#positions.size > 0 && !options.has("LC-Last")) {
      options.set("LC-After", [...this.#positions.values()].join(","));
    }
    // $LC.loss asks for notices in line with the data, and for dropping over being disconnected.
    const queue = headersOf({ "Response-Queue": inbox });
    this.client.publish("$LC.set.notices", "$LC.loss", { headers: queue });
    const body = this.patterns.join("\n");
    this.client.publish("$LC.set.watchlist", body, { reply: inbox, headers: options });
  }

  /**
   * A message, a notice, a $LC.position, or the answer to a subscription.
   * @returns {Promise<Msg>}
   */
  async next() {
    const [message] = (await this.#messages.next()).value ?? [];
    const reason = message.headers?.get("Nats-Service-Error");
    if (reason && message.subject.startsWith("_INBOX.")) throw new Error(reason);
    return message;
  }
}

/**
 * Prints each message's label, its payload in hex, and what the server says of it.
 * @param {Watchlist} watchlist
 * @param {boolean} showsPositions
 */
async function follow(watchlist, showsPositions) {
  const names = showsPositions ? ["LC-Position", "LC-Time", "LC-Age"] : [];
  for (;;) {
    const message = await watchlist.next();
    if (message.subject.startsWith("_INBOX.")) {
      console.error("subscribed");
    } else if (message.subject === "$LC.loss") {
      console.log(`lost: ${message.string()}`);
    } else if (message.subject !== "$LC.position" || showsPositions) {
      const values = names.map((name) => message.headers?.get(name)).filter(Boolean);
      const payload = Buffer.from(message.data).toString("hex");
      console.log([message.subject, payload, ...values].join("\t"));
    }
  }
}

/**
 * Subscribes in both ways, and receives before and after a reconnect.
 * @param {NatsConnection} client
 */
async function tour(client) {
  // Any pattern, as a plain subscription. The library restores it, but it cannot resume.
  const matches = client.subscribe("$LC.match.px.[M-Z]*")[Symbol.asyncIterator]();
  const watchlist = new Watchlist(client, ["px.AAPL", "px.A*", "**.alarm"], {});

  /** @param {string} prefix */
  const nextInQueue = async (prefix) => {
    for (;;) {
      const message = await watchlist.next();
      if (message.subject.startsWith(prefix)) return message;
    }
  };
  /** @type {(name: string, message: Msg) => void} */
  const show = (name, message) => console.log(`${name}: ${message.subject} ${message.string()}`);

  await nextInQueue("_INBOX.");
  client.publish("px.MSFT", "402.10");
  client.publish("px.AAPL", "187.25"); // Matches twice, and arrives once.
  show("match", (await matches.next()).value);
  show("queue", await nextInQueue("px."));

  await Promise.all([nextInQueue("_INBOX."), client.reconnect()]);
  console.log("reconnected");

  client.publish("px.NVDA", "131.02");
  client.publish("plant.pump.alarm", "on");
  show("match", (await matches.next()).value);
  show("queue", await nextInQueue("plant."));
  await client.close();
}

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: { positions: { type: "boolean" }, last: { type: "boolean" }, every: { type: "string" } },
});
const [servers = "nats://127.0.0.1:4222", ...patterns] = positionals;
const client = await connect({
  servers: servers.split(","),
  maxReconnectAttempts: -1,
  reconnectTimeWait: 250,
  // A silent server must be given up well within the others' history.
  pingInterval: 3000,
});
if (patterns.length === 0) {
  await tour(client);
} else {
  const options = {
    ...(flags.last && { "LC-Last": "on" }),
    ...(flags.every && { "LC-Every": flags.every }),
  };
  await follow(new Watchlist(client, patterns, options), flags.positions ?? false);
}
