import { existsSync } from "node:fs";
const say = console.error;
console.error = (/** @type {unknown[]} */ ...words) => {
  const stem = /^user code load error.*module '(.+?)'/.exec(typeof words[0] === "string" ? words[0] : "")?.[1];
  const file = stem && [".js", ".mjs", ".cjs"].map((extension) => stem + extension).find(existsSync);
  if (file) import(`file://${file}`).catch((error) => say(error.stack));
  say(...words);
};
