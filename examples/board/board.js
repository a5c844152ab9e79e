// A price board for IEX TOPS, on the unmodified nats.js client. docs/guides/browsers.md explains it.
//
//     npm install
//     npm start
//
// The page's address may have ?server=ws://127.0.0.1:8080&symbols=AAPL,AMZN&stale=SECONDS.

import { wsconnect } from "@nats-io/nats-core";

/** @import { Msg, NatsConnection } from "@nats-io/nats-core" */

/**
 * @typedef {object} Reading A symbol's newest quote, or its newest trade.
 * @property {number[]} prices In dollars. As in the feed, 0 means that there is none.
 * @property {number} time When the server got it, by the page's clock.
 * @property {boolean} isDoubted Something has been lost since it came.
 */

const parameters = new URLSearchParams(location.search);
const SERVERS = (parameters.get("server") ?? "ws://127.0.0.1:8080").split(",");
const SYMBOLS = (parameters.get("symbols") ?? "AAPL,AMZN,FB,QCOM,ELLO,TWO,IRS").split(",");
const STALE_MS = 1000 * Number(parameters.get("stale") ?? 10);
const REDRAW_MS = 100;
const LOSSES_SHOWN = 8;
const UNITS_PER_DOLLAR = 10_000;
/** Where a quote has its bid and its ask, and a trade its price. */
const PRICE_OFFSETS = { Q: [22, 30], T: [22] };

/** @type {Map<string, Reading>} By label. */
const readings = new Map();

/** @param {string} id */
function element(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} kind
 * @param {string} symbol
 */
function labelOf(kind, symbol) {
  // These would otherwise end the segment, or be a wildcard.
  return `iex.${kind}.${symbol.replaceAll(".", "%2E").replaceAll("*", "%2A")}`;
}

/** @param {Msg} message */
function takePrice({ subject, data, headers }) {
  const bytes = new DataView(data.buffer, data.byteOffset, data.byteLength);
  const offsets = subject.startsWith("iex.Q.") ? PRICE_OFFSETS.Q : PRICE_OFFSETS.T;
  const prices = offsets.map((at) => Number(bytes.getBigInt64(at, true)) / UNITS_PER_DOLLAR);
  // Only a last value has an age.
  const time = performance.now() - Number(headers?.get("LC-Age") || 0);
  readings.set(subject, { prices, time, isDoubted: false });
}

/**
 * A notice does not say whose prices were lost, so all are in doubt until each is renewed.
 *
 * @param {string} text
 */
function takeLoss(text) {
  for (const reading of readings.values()) reading.isDoubted = true;
  const [list, item] = [element("losses"), document.createElement("li")];
  item.textContent = `${new Date().toLocaleTimeString()} ${text}`;
  list.prepend(item);
  list.children[LOSSES_SHOWN]?.remove();
}

/** @param {Msg} message */
function takeNotice(message) {
  /** @type {{cause: string, feed?: string, messages?: number}} */
  const { cause, feed, messages } = message.json();
  const count = messages === undefined ? "" : `, messages lost: ${messages}`;
  takeLoss(`${cause}${feed === undefined ? "" : ` in the feed ${feed}`}${count}`);
}

/** @param {string} text */
function showStatus(text) {
  element("status").textContent = text;
  element("status").classList.toggle("live", text === "live");
}

/**
 * @param {HTMLTableRowElement} row
 * @param {string} symbol
 */
function draw(row, symbol) {
  const [, bid, ask, last, age] = row.cells;
  const [quote, trade] = ["Q", "T"].map((kind) => readings.get(labelOf(kind, symbol)));
  const now = performance.now();
  /** @type {[HTMLElement, Reading | undefined, number][]} */
  const cells = [[bid, quote, 0], [ask, quote, 1], [last, trade, 0]];
  for (const [cell, reading, index] of cells) {
    const price = reading?.prices[index];
    cell.textContent = price ? price.toFixed(2) : "–";
    cell.classList.toggle("stale", !!price && (reading.isDoubted || now - reading.time > STALE_MS));
  }
  const newest = Math.max(quote?.time ?? -Infinity, trade?.time ?? -Infinity);
  age.textContent = Number.isFinite(newest) ? `${Math.floor((now - newest) / 1000)} s` : "";
}

/** @param {string} symbol */
function addRow(symbol) {
  const row = /** @type {HTMLTableSectionElement} */ (element("rows")).insertRow();
  row.appendChild(document.createElement("th")).textContent = symbol;
  for (const className of ["", "", "", "age"]) row.insertCell().className = className;
  setInterval(draw, REDRAW_MS, row, symbol);
}

/**
 * The library subscribes again after each reconnect, which brings the last values again.
 *
 * @param {NatsConnection} client
 * @param {string} subject
 * @param {(message: Msg) => void} take
 */
function subscribe(client, subject, take) {
  client.subscribe(subject, {
    callback: (error, message) => (error ? takeLoss(error.message) : take(message)),
  });
}

SYMBOLS.forEach(addRow);
showStatus(`connecting to ${SERVERS.join(" or ")}`);
const client = await wsconnect({
  servers: SERVERS,
  name: "board",
  waitOnFirstConnect: true,
  maxReconnectAttempts: -1,
  reconnectTimeWait: 500,
  // So that a network that has gone quiet is noticed within seconds.
  pingInterval: 3000,
});
subscribe(client, "$LC.loss", takeNotice);
for (const symbol of SYMBOLS) {
  subscribe(client, `$LC.every.250ms.${labelOf("[QT]", symbol)}`, takePrice);
}
/** Says so once the server has the subscriptions. A failure is a disconnect, which is shown below. */
const confirm = () => client.flush().then(() => showStatus("live"), console.warn);
confirm();
let isConnected = true;
for await (const { type } of client.status()) {
  if (type === "reconnect") {
    isConnected = true;
    confirm();
  } else if (type === "disconnect" && isConnected) {
    // Each attempt that fails is a disconnect too.
    isConnected = false;
    showStatus("reconnecting");
    takeLoss("the connection was lost");
  }
}
showStatus("closed");
takeLoss(`the connection has ended: ${await client.closed()}`);
