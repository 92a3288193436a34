// Helpers for every page. Users' text is inserted only as text nodes.
"use strict";

const getById = (id) => document.getElementById(id);
const readJsonElement = (id) => JSON.parse(getById(id).textContent);
const numberFormat = new Intl.NumberFormat("en");
const formatNumber = (value) => numberFormat.format(value);
const formatCount = (value, noun) => `${formatNumber(value)} ${noun}${value === 1 ? "" : "s"}`;
const decodeText = (buffer) => new TextDecoder().decode(buffer);
const parseJson = (buffer) => JSON.parse(decodeText(buffer));

/** Decodes a Base64-encoded LZ4 block of `size` uncompressed bytes into an ArrayBuffer. */
function decompress([size, base64]) {
  const MIN_MATCH_LENGTH = 4;
  const input = atob(base64);
  const output = new Uint8Array(size);
  let inputOffset = 0;
  let outputOffset = 0;
  const readByte = () => input.charCodeAt(inputOffset++);
  const readLength = (nibble) => {
    let length = nibble;
    for (let byte = nibble === 15 ? 255 : 0; byte === 255; ) length += byte = readByte();
    return length;
  };
  while (inputOffset < input.length) {
    const token = readByte();
    for (let count = readLength(token >> 4); count > 0; count--) output[outputOffset++] = readByte();
    // The last sequence has no match.
    if (inputOffset >= input.length) break;
    let matchOffset = outputOffset - (readByte() | (readByte() << 8));
    for (let count = readLength(token & 15) + MIN_MATCH_LENGTH; count > 0; count--) output[outputOffset++] = output[matchOffset++];
  }
  return output.buffer;
}

function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Returns a predicate that is true for a text with every word of the search box `input`. */
function createMatcher(input) {
  const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => words.every((word) => text.toLowerCase().includes(word));
}

/** Calls `handlers[event.key]` on keydown, except while the user types in an input. */
function bindKeys(handlers, target = document) {
  target.addEventListener("keydown", (event) => {
    const isTyping = event.target.matches?.("input") && event.key !== "Escape";
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(handlers, event.key)) return;
    event.preventDefault();
    handlers[event.key](event);
  });
}

async function copyToClipboard(button, text) {
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // The Clipboard API is unavailable over plain HTTP.
    const textArea = document.body.appendChild(createElement("textarea", { value: text }));
    textArea.select();
    isCopied = document.execCommand("copy");
    textArea.remove();
    button.focus();
  }
  button.textContent = isCopied ? "Copied" : "Not copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

{
  // The theme follows the system until the user selects one. localStorage may throw on file: URLs.
  const root = document.documentElement;
  try {
    root.dataset.theme = localStorage.getItem("litguard-theme") ?? "";
  } catch {}
  document.addEventListener("click", ({ target }) => {
    if (target.id !== "theme") return;
    const theme = root.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
    root.dataset.theme = theme === "dark" ? "light" : "dark";
    try {
      localStorage.setItem("litguard-theme", root.dataset.theme);
    } catch {}
  });
}
