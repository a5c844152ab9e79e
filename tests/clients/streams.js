// Streams through nats.js. streams.rs runs it, and says what it must print.

import { AckPolicy, DeliverPolicy, JetStreamApiError, jetstream } from "@nats-io/jetstream";
import { Kvm } from "@nats-io/kv";
import { connect } from "@nats-io/transport-node";

const PATIENCE_MS = 60_000;
const BULK = 600;

const [url, task] = process.argv.slice(2);
const client = await connect({ servers: url, timeout: PATIENCE_MS });
const js = jetstream(client, { timeout: PATIENCE_MS });
const manager = await js.jetstreamManager();

/**
 * @template T
 * @param {AsyncIterable<T>} items
 */
async function take(items, count = Infinity) {
  const taken = [];
  for await (const item of items) {
    if (taken.push(item) === count) break;
  }
  return taken;
}

/** @param {unknown} error */
function codeOf(error) {
  return error instanceof JetStreamApiError ? error.code : error;
}

async function publish() {
  await manager.streams.add({ name: "S", subjects: ["s.>"] });
  const acks = [];
  for (const key of "abca") acks.push(await js.publish(`s.${key}`, "x", { msgID: key }));
  console.log("published", ...acks.map((ack) => ack.seq), "duplicate", acks[3].duplicate);
  console.log("got", (await manager.streams.getMessage("S", { seq: 2 }))?.subject);
  console.log("missing", await manager.streams.info("T").catch(codeOf));
}

async function consume() {
  const ack_policy = AckPolicy.Explicit;
  await manager.consumers.add("S", { durable_name: "pull", ack_policy });
  const puller = await js.consumers.get("S", "pull");
  const [first, second] = await take(await puller.fetch({ max_messages: 2 }));
  await first.ackAck({ timeout: PATIENCE_MS });
  second.nak();
  const all = [first, second, ...(await take(await puller.consume(), 2))];
  console.log("pulled", ...all.map((it) => `${it.subject}/${it.info.deliveryCount}`));

  const push = { durable_name: "push", deliver_subject: "d", deliver_policy: DeliverPolicy.Last };
  await manager.consumers.add("S", { ...push, ack_policy });
  const pushed = await js.consumers.getPushConsumer("S", "push");
  console.log("pushed", (await take(await pushed.consume(), 1))[0].subject);

  const payload = new Uint8Array(10_000);
  await Promise.all(Array.from({ length: BULK }, () => js.publish("s.bulk", payload)));
  const ordered = await js.consumers.get("S", { filter_subjects: "s.bulk" });
  const messages = await take(await ordered.consume(), BULK);
  console.log("ordered", messages.every((message, index) => message.seq === 4 + index));
}

async function keepValues() {
  const bucket = await new Kvm(js).create("K", { history: 3 });
  for (const [key, value] of ["a1", "a2", "b3", "c4"]) await bucket.put(key, value);
  await bucket.purge("c");
  if ((await bucket.update("a", "5", 1).catch(codeOf)) === 10071) {
    console.log("stale update refused");
  }
  const history = (await take(await bucket.history({ key: "a" }))).map((entry) => entry.string());
  console.log("value", (await bucket.get("a"))?.string(), "history", ...history);
  console.log("keys", ...(await take(await bucket.keys())));
}

async function countSubjects() {
  const { state } = await manager.streams.info("S", { subjects_filter: "s.*" });
  const counts = Object.values(state.subjects ?? {});
  console.log(counts.length, "subjects with", counts.reduce((a, b) => a + b, 0), "messages");
}

for (const step of task === "subjects" ? [countSubjects] : [publish, consume, keepValues]) {
  await step();
}
await client.close();
