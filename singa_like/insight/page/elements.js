// Making elements, and writing numbers. A string is only ever added as text, and never as markup.

const byId = (id) => document.getElementById(id);
const total = (items, amount) => items.reduce((sum, item) => sum + amount(item), 0);
const most = (items, amount) => items.reduce((found, item) => Math.max(found, amount(item)), 0);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) element.append(child);
  return element;
}

const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function show(id, ...children) {
  byId(id).replaceChildren();
  filled(byId(id), {}, children);
}

const faint = (...children) => html("span", { class: "faint" }, children);
const dot = (phase) => html("i", { class: `dot ${phase}`, title: phase });
const fold = (isOpen) => html("span", { class: "fold" }, isOpen ? "▾" : "▸");
const pressable = (action) => ({
  tabindex: 0,
  onclick: action,
  onkeydown: (event) => event.key === "Enter" && action(),
});

const digits = (value) => (value >= 100 ? value.toFixed(0) : value.toFixed(value >= 10 ? 1 : 2));
const percent = (share) => `${(100 * share).toFixed(share < 0.0995 ? 1 : 0)}%`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function scaled(value, units) {
  const power = Math.max(0, Math.min(Math.floor(Math.log10(value) / 3), units.length - 1));
  return `${power ? digits(value / 1000 ** power) : Math.round(value)}\u00a0${units[power]}`;
}

const duration = (nanoseconds) => scaled(nanoseconds, ["ns", "µs", "ms", "s"]);
const size = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB", "TB"]);
