// Building elements and saving files. Text always enters as text, never as markup.

const SVG = "http://www.w3.org/2000/svg";

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child !== null && child !== false));
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) => fill(document.createElementNS(SVG, tag), attributes, children);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const short = (value, digits = 3) => String(Number(value.toPrecision(digits)));

async function unpack(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

function save(name, type, content) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  html("a", { href, download: name.replace(/[^\p{L}\p{N}.-]+/gu, "_") }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

function csvCell(value) {
  if (typeof value === "number") return value;
  // The apostrophe keeps a spreadsheet from running the text as a formula.
  const text = String(value ?? "").replace(/^(?=\s*[=+\-@＝＋－＠]|[\t\r])/, "'");
  return `"${text.replaceAll('"', '""')}"`;
}

const csv = (rows) => rows.map((row) => row.map(csvCell).join(",") + "\n").join("");
