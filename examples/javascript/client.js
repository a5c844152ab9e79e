// labelcast's patterns, tags and loss notices, from the unmodified nats.js client.
//
//     npm install
//     node client.js nats://127.0.0.1:4222

import { EventEmitter, once } from "node:events";
import { connect, createInbox, headers } from "@nats-io/transport-node";

/** @import { Msg, NatsConnection } from "@nats-io/transport-node" */

// $LC.loss asks for notices in line with the data, and for dropping over being disconnected.
const WATCHLIST = ["px.AAPL", "px.A*", "**.alarm", "$LC.loss"];

/**
 * Makes WATCHLIST the queue's patterns. They are in force when this resolves.
 * @param {NatsConnection} client
 * @param {string} queue
 */
async function setWatchlist(client, queue) {
  const options = { headers: headers(), timeout: 10_000 };
  options.headers.set("Response-Queue", queue);
  const answer = await client.request("$LC.set.watchlist", WATCHLIST.join("\n"), options);
  const reason = answer.headers?.get("Nats-Service-Error");
  if (reason) throw new Error(reason);
}

/**
 * Sets the watchlist again after each reconnect, until the client closes.
 * @param {NatsConnection} client
 * @param {string} queue
 * @param {() => void} onResubscribed
 */
async function keepWatchlist(client, queue, onResubscribed) {
  for await (const status of client.status()) {
    if (status.type === "reconnect") {
      await setWatchlist(client, queue);
      onResubscribed();
    }
  }
}

/**
 * Prints the next message, and any notices of loss that come before it.
 * @param {string} name
 * @param {AsyncIterator<Msg, void>} messages
 */
async function printNext(name, messages) {
  for (;;) {
    const { done, value: message } = await messages.next();
    if (done) throw new Error("the subscription has ended");
    if (message.subject !== "$LC.loss") {
      console.log(`${name}: ${message.subject} ${message.string()}`);
      return;
    }
    console.log(`lost: ${message.string()}`);
  }
}

const servers = process.argv[2] ?? "nats://127.0.0.1:4222";
const client = await connect({ servers, reconnectTimeWait: 250 });

// Any pattern, as a plain subscription. The library restores it after a reconnect.
const matches = client.subscribe("$LC.match.px.[M-Z]*")[Symbol.asyncIterator]();

// A list of patterns on one queue. It ends with the connection, so set it on every one.
const queueSubject = createInbox();
const queue = client.subscribe(queueSubject)[Symbol.asyncIterator]();
const events = new EventEmitter();
const keeping = keepWatchlist(client, queueSubject, () => events.emit("resubscribed"));
await setWatchlist(client, queueSubject);

client.publish("px.MSFT", "402.10");
client.publish("px.AAPL", "187.25"); // Matches twice, and arrives once.
await printNext("match", matches);
await printNext("queue", queue);

await Promise.all([once(events, "resubscribed"), client.reconnect()]);
console.log("reconnected");

client.publish("px.NVDA", "131.02");
client.publish("plant.pump.alarm", "on");
await printNext("match", matches);
await printNext("queue", queue);
await client.close();
await keeping;
