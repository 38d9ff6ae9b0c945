// Answers as Fission's Node runtime does, on the socket that its argument names.

import { existsSync, readdirSync, statSync } from "node:fs";
import { createServer } from "node:http";
import { join, parse } from "node:path";
import { text } from "node:stream/consumers";

/** @typedef {{status?: number, body?: unknown, headers?: Record<string, string>}} Answer */
/** @typedef {(status?: number, body?: unknown, headers?: Record<string, string>) => void} Callback */

const EXTENSIONS = [".js", ".mjs", ".cjs"];

/** @type {((context: object, callback?: Callback) => Answer | Promise<Answer>) | undefined} */
let handler;

/**
 * Gives the path of the module that holds a handler, without its extension.
 * @param {string} code
 * @param {string} name
 */
function moduleStem(code, name) {
  if (statSync(code).isFile()) return code;
  const scripts = readdirSync(code).filter((file) => EXTENSIONS.includes(parse(file).ext));
  return join(code, name || (scripts.length === 1 ? parse(scripts[0]).name : "index"));
}

/**
 * @param {{filepath?: string, functionName?: string}} order
 * @returns {Promise<Answer>}
 */
async function load({ filepath = "/userfunc/user", functionName = "" }) {
  if (handler) return { status: 400, body: "Not a generic container" };
  const [name, member] = functionName.split(".");
  try {
    const stem = moduleStem(process.env.POD_ROOT + filepath, name);
    const file = EXTENSIONS.map((extension) => stem + extension).find(existsSync) ?? stem;
    // The real runtime tries again without the extension, and so reports every error as a missing module.
    const loaded = await import(file).catch(() => import(stem));
    const found = member ? (loaded[member] ?? loaded.default?.[member]) : loaded.default;
    console.log("user code loaded");
    if (typeof found !== "function") return { status: 500 };
    handler = found;
    return { status: 202 };
  } catch (error) {
    console.error(`user code load error: ${error}`);
    return { status: 500, body: JSON.stringify(error) };
  }
}

const server = createServer(async (incoming, response) => {
  /** @type {Callback} */
  const send = (status, body = "", headers = {}) => {
    if (!status) return;
    const isRaw = typeof body === "string" || body instanceof Uint8Array;
    response.setHeader("Content-Type", isRaw ? "text/html; charset=utf-8" : "application/json");
    response.writeHead(status, headers).end(isRaw ? body : JSON.stringify(body));
  };
  const reply = (/** @type {Answer} */ { status, body, headers }) => send(status, body, headers);
  try {
    const [path, query] = (incoming.url ?? "/").split(/\?(.*)/s);
    const sent = await text(incoming);
    const isJson = incoming.headers["content-type"]?.startsWith("application/json");
    const request = Object.assign(incoming, {
      path,
      query: Object.fromEntries(new URLSearchParams(query)),
      body: isJson && sent ? JSON.parse(sent) : sent,
      get: (/** @type {string} */ name) => incoming.headers[name.toLowerCase()],
    });
    // Express matches a route in any case, and with a slash at its end.
    if (request.method === "POST" && /^(\/v2)?\/specialize\/?$/i.test(path)) reply(await load(request.body));
    else if (!handler) send(500, "Generic container: no requests supported");
    else if (handler.length > 1) handler({ request, response }, send);
    else reply(await handler({ request, response }));
  } catch (error) {
    console.error(`Function error: ${error}`);
    send(500, "Internal server error");
  }
});

process.on("uncaughtException", (error) => console.error(`Caught exception: ${error}`));
server.listen(process.argv[2], () => console.log("Node.js runtime listening on port 8888"));
