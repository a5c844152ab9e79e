// The puppet for nats.js. client.rs describes its commands and reports.

import { createInterface } from "node:readline";
import { connect, headers, RequestError, wsconnect } from "@nats-io/transport-node";

/** @import { Msg, NatsConnection } from "@nats-io/transport-node" */
/** @typedef {Record<string, any>} Command */

const PATIENCE_MS = 60_000;

/** @type {NatsConnection} */
let client;

/**
 * @param {string} from
 * @param {object} fields
 */
function report(from, fields) {
  console.log(JSON.stringify({ from, ...fields }));
}

/** @param {Msg} message */
function describe(message) {
  const { subject, reply = "" } = message;
  return { subject, reply, header: message.headers?.get("Trace") ?? "", data: message.string() };
}

async function reportEvents() {
  for await (const status of client.status()) {
    if (status.type === "reconnect") report("status", { text: "reconnected" });
    if (status.type === "ldm") report("status", { text: "lame duck" });
    if (status.type === "error") report("status", { text: status.error.message });
  }
}

/** @param {Command} command */
async function obey(command) {
  const { subject, data } = command;
  switch (command.do) {
    case "connect": {
      const isWebSocket = command.url.startsWith("ws");
      const tls = { caFile: command.ca, handshakeFirst: command.tls_first };
      client = await (isWebSocket ? wsconnect : connect)({
        servers: command.url,
        noEcho: command.echo === false,
        ...(command.user && { user: command.user, pass: command.password }),
        ...(command.ca && !isWebSocket && { tls }),
        timeout: PATIENCE_MS,
        reconnectTimeWait: 20,
        maxReconnectAttempts: -1,
      });
      reportEvents();
      break;
    }
    case "subscribe":
      client.subscribe(subject, {
        queue: command.queue,
        max: command.max,
        callback: (error, message) => {
          if (error) report("status", { text: error.message });
          else report(command.name, describe(message));
        },
      });
      break;
    case "publish": {
      const block = command.header && headers();
      block?.set("Trace", command.header);
      client.publish(subject, data, { headers: block });
      break;
    }
    case "request": {
      const block = command.queue && headers();
      block?.set("Response-Queue", command.queue);
      const options = { timeout: PATIENCE_MS, headers: block };
      return describe(await client.request(subject, data, options));
    }
    case "flush":
      await client.flush();
      break;
    case "drain":
      await client.drain();
      break;
    default:
      throw new Error(`unknown command ${command.do}`);
  }
  return {};
}

for await (const line of createInterface({ input: process.stdin })) {
  try {
    report("answer", await obey(JSON.parse(line)));
  } catch (error) {
    const isUnwanted = error instanceof RequestError && error.isNoResponders();
    report("answer", { error: isUnwanted ? "no responders" : String(error) });
  }
}
process.exit();
