// Added by fission-gitops. It loads what Fission's Node runtime cannot: TypeScript, a file with a dot in its name, and
// an Express or Koa app.

import { existsSync, readFileSync } from "node:fs";
import { IncomingMessage, ServerResponse } from "node:http";
import { registerHooks, setSourceMapsSupport, stripTypeScriptTypes } from "node:module";
import { fileURLToPath } from "node:url";

/** @typedef {IncomingMessage & Record<string, unknown>} Request */
/** @typedef {{request: Request, response: ServerResponse}} Context */
/** @typedef {(request: Request, response: ServerResponse, done: (error?: unknown) => void) => void} App */

/** @type {{module: string, member?: string, mounts?: string[]}} */
const settings = JSON.parse(readFileSync(new URL("fission-gitops-adapter.json", import.meta.url), "utf8"));
const TYPESCRIPT = /\.[cm]?ts$/;

/**
 * The file that TypeScript means by an import, which may leave out the extension or give that of the compiled file.
 * @param {URL} url
 */
function findSource(url) {
  const endings = [".ts", ".js", "/index.ts", "/index.js"];
  const candidates = [url.href.replace(/js$/, "ts"), ...endings.map((ending) => url.href + ending)];
  return candidates.find((it) => /\.[cm]?[jt]s$/.test(it) && existsSync(new URL(it)));
}

/** @param {string} code */
const wordsIn = (code) => new Set(code.match(/[\p{ID_Continue}$]+/gu));

/**
 * The TypeScript compiler drops an imported name that only types use, and Node would fail to find it. No line moves.
 * @param {string} code
 */
function dropImportedTypes(code) {
  const imports = /^(\s*import\s+(?:[\w$]+\s*,\s*)?\{)([^}]*)\}(\s*from\s*(["'][^"']+["']))/gm;
  const rest = code.replace(imports, "");
  const mentioned = wordsIn(rest);
  const texts = /\/\*[\s\S]*?\*\/|\/\/.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|`(?:\\.|[^`\\])*`/g;
  // Only the placeholders of a template are code.
  const used = wordsIn(rest.replace(texts, (text) => (text[0] === "`" && text.match(/\$\{[^}]*\}/g)?.join()) || " "));
  const blank = (/** @type {string} */ text) => text.replace(/./g, " ");
  return code.replace(imports, (whole, start, /** @type {string} */ names, end, specifier) => {
    let lookups = "";
    const kept = names.replace(/([\w$]+)(?:\s+as\s+([\w$]+))?\s*,?/g, (item, exported, name = exported) => {
      if (used.has(name)) return item;
      // What looks like a string or a comment may be code. A lookup is right either way, since it may find nothing.
      if (mentioned.has(name)) lookups += `;const { ${exported}: ${name} } = await import(${specifier}).catch(() => ({}));`;
      return blank(item);
    });
    const isUnused = names.trim() && !kept.trim() && !start.includes(",");
    return (isUnused ? blank(whole) : `${start}${kept}}${end}`) + lookups;
  });
}

/**
 * Gives a module what the TypeScript compiler would let it count on.
 * @param {string} source
 * @param {string} code
 */
function complete(source, code) {
  const isDeclared = (/** @type {string} */ name) =>
    new RegExp(`\\b(const|let|var|class|function|as) ${name}\\b|export \\{[^}]*\\b${name}\\b`).test(code);
  const globals = Object.entries({
    __dirname: "import.meta.dirname",
    __filename: "import.meta.filename",
    require: 'process.getBuiltinModule("module").createRequire(import.meta.url)',
  }).filter(([name]) => code.includes(name) && !isDeclared(name));
  // Another module may pass a type on with a plain `export { Name } from`.
  const types = new Set(Array.from(source.matchAll(/^export\s+(?:interface|type)\s+(\w+)/gm), (found) => found[1]));
  const missing = [...types].filter((name) => !isDeclared(name)).map((name) => `__type as ${name}`);
  const start = globals.map(([name, value]) => `var ${name} = ${value};`).join("");
  return `${start}${dropImportedTypes(code.replace(/^#!/, "//"))}\nlet __type; export { ${missing.join(", ")} };`;
}

/**
 * Stripping keeps every position. Enums and the like need code of their own, and so a source map.
 * @param {string} source
 * @param {string} sourceUrl
 */
function toJavaScript(source, sourceUrl) {
  try {
    return stripTypeScriptTypes(source, { sourceUrl });
  } catch (error) {
    try {
      const options = /** @type {object} */ ({ mode: "transform", sourceMap: true, sourceUrl });
      return stripTypeScriptTypes(source, options);
    } catch {
      throw error;
    }
  }
}

if (TYPESCRIPT.test(settings.module)) {
  setSourceMapsSupport(true);
  registerHooks({
    resolve(specifier, context, next) {
      if (!TYPESCRIPT.test(context.parentURL ?? "") || !specifier.startsWith(".")) return next(specifier, context);
      const url = new URL(specifier, context.parentURL);
      if (specifier.endsWith(".json")) return { ...next(specifier, context), importAttributes: { type: "json" } };
      const source = findSource(url);
      return source ? { url: source, shortCircuit: true } : next(specifier, context);
    },
    load(url, context, next) {
      if (!TYPESCRIPT.test(url)) return next(url, context);
      const source = readFileSync(new URL(url), "utf8");
      const code = toJavaScript(source, url);
      const isModule = /^\s*(import|export)\b[^(]/m.test(source) && !/^\s*module\.exports\s*=/m.test(code);
      if (!isModule) return { format: "commonjs", source: code, shortCircuit: true };
      return { format: "module", source: complete(source, code), shortCircuit: true };
    },
  });
}

/**
 * Splits the path that the caller asked for into the place where the app is mounted, and the rest with its query.
 * @param {Request} request
 */
function locate(request) {
  let url = request.headers["x-fission-full-url"];
  // A check or `invoke` calls the function by its name, and says which route it stands for.
  if (typeof url !== "string" || url.startsWith("/fission-function/")) url = request.headers["x-original-url"];
  const prefix = process.env.ROUTE_PREFIX ?? "";
  if (typeof url !== "string" || !url.startsWith(prefix)) return ["", request.url];
  const path = url.slice(prefix.length);
  const isBelow = (/** @type {string} */ mount) => path.startsWith(mount) && /^([/?]|$)/.test(path.slice(mount.length));
  const mount = settings.mounts?.find(isBelow) ?? "";
  return [prefix + mount, path.slice(mount.length).replace(/^\/?/, "/")];
}

/**
 * The runtime would log an error without its stack.
 * @param {ServerResponse} response
 * @param {unknown} error
 */
function fail(response, error) {
  // Express marks an error that is the caller's with its status.
  const { status = 500, stack = error } = Object(error);
  const isCallers = status >= 400 && status < 500;
  if (!isCallers) console.error(stack);
  if (!response.headersSent) response.statusCode = isCallers ? status : 500;
  response.end(isCallers ? "Bad request" : "Internal server error");
}

/**
 * The runtime leaves the answer to a handler that has two parameters.
 * @param {App} app
 */
function serve(app) {
  return (/** @type {Context} */ { request, response }, /** @type {unknown} */ _callback) => {
    const [baseUrl, url] = locate(request);
    // The runtime's own Express has had the request, and may be of another version than the app's.
    Object.setPrototypeOf(request, IncomingMessage.prototype);
    Object.setPrototypeOf(response, ServerResponse.prototype);
    Object.assign(request, { url, baseUrl, originalUrl: `${baseUrl}${url}`, _body: request.body !== undefined });
    app(request, response, (error) => (error ? fail(response, error) : response.writeHead(404).end("Not found")));
  };
}

/** @param {(...parameters: unknown[]) => unknown} handler */
function logErrors(handler) {
  /** @type {(context: Context, callback: (status: number, body: unknown, headers: unknown) => void) => Promise<void>} */
  return async (context, callback) => {
    try {
      const answer = await (handler.length > 1 ? handler(context, callback) : handler(context));
      const { status, body, headers } = Object(answer);
      if (handler.length < 2) callback(status, body, headers);
    } catch (error) {
      fail(context.response, { stack: Object(error).stack ?? error });
    }
  };
}

const file = new URL(settings.module.split("/").map(encodeURIComponent).join("/"), import.meta.url);
const loaded = await import(file.href);
const { member } = settings;
// A compiler that writes CommonJS puts the default export one level down.
const target = member ? (loaded[member] ?? loaded.default?.[member]) : (loaded.default?.default ?? loaded.default);
const isKoa = typeof target?.callback === "function";
if (!isKoa && typeof target !== "function") {
  throw new TypeError(`${fileURLToPath(file)} exports no function or app as \`${member ?? "default"}\``);
}

export default isKoa ? serve(target.callback()) : target.handle ? serve(target) : logErrors(target);
