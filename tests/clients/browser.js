// Shows the price board in Chromium. Each line of input is a URL to open, a file for a screenshot, or
// empty, and is answered with what the page then shows. In a URL, PORT stands for the page's port.

import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { build } from "esbuild";
import { chromium } from "playwright-core";

/** @import { AddressInfo } from "node:net" */

const bundle = await build({ entryPoints: ["board.js"], bundle: true, format: "esm", write: false });
const html = await readFile("index.html");
const site = createServer((request, response) => {
  const isScript = request.url === "/bundle.js";
  response.setHeader("Content-Type", isScript ? "text/javascript" : "text/html");
  response.end(isScript ? bundle.outputFiles[0].contents : html);
});
await once(site.listen(0, "127.0.0.1"), "listening");
const { port } = /** @type {AddressInfo} */ (site.address());

// One other name leads to the page, and none leads anywhere else.
const names = "MAP foreign.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1";
const browser = await chromium.launch({
  executablePath: process.argv[2],
  args: [`--host-resolver-rules=${names}`, "--no-proxy-server", "--disable-quic"],
});
const page = await browser.newPage({ viewport: { width: 720, height: 560 } });
/** @type {string[]} */
const errors = [];
page.on("pageerror", (error) => errors.push(error.message));

for await (const line of createInterface({ input: process.stdin })) {
  if (line.startsWith("http:")) {
    await page.goto(line.replace("PORT", String(port)), { waitUntil: "commit" });
  } else if (line) {
    await page.screenshot({ path: line });
  }
  const shown = await page.evaluate(() => {
    const all = (/** @type {string} */ selector) => [...document.querySelectorAll(selector)];
    const cell = (/** @type {Element} */ it) => (it.matches(".stale") ? "~" : "") + it.textContent;
    return {
      status: document.getElementById("status")?.textContent,
      rows: all("#rows tr").map((row) => [...row.children].slice(0, 4).map(cell).join(" ")),
      losses: all("#losses li").map((item) => item.textContent),
    };
  });
  console.log(JSON.stringify({ ...shown, errors }));
}
await browser.close();
site.close();
