// Shows what the chosen tile or step holds. Names only ever go into textContent.
const kibibytes = (bytes) => (bytes < 1024 ? `${bytes} B` : `${(bytes / 1024).toFixed(1)} KiB`);
const SHOWN = 8;

const describe = {
  tile(data, at) {
    const kinds = data.kinds.map(([kind, bytes]) => [kind, bytes[at]]).filter(([, bytes]) => bytes > 0);
    const total = kinds.reduce((sum, [, bytes]) => sum + bytes, 0);
    const over = total > data.limit ? `, ${kibibytes(total - data.limit)} over the limit` : "";
    const largest = data.largest[at].map(([item, bytes]) => [data.items[item][0], bytes]);
    return [`Tile ${at} holds ${kibibytes(total)}${over}.`, ["by kind", kinds], ["largest when it is fullest", largest]];
  },
  step(data, at) {
    const isLive = (ranges) => ranges.some(([start, end]) => start <= at && at <= end);
    const passing = data.items.filter(([, , ranges]) => ranges && isLive(ranges)).sort((a, b) => b[1] - a[1]);
    const lasting = data.items.reduce((sum, [, bytes, ranges]) => sum + (ranges ? 0 : bytes), 0);
    const rest = passing.slice(SHOWN).reduce((sum, [, bytes]) => sum + bytes, 0);
    const rows = [...passing.slice(0, SHOWN), [`${passing.length - SHOWN} smaller ones`, rest], ["weights, constants and state", lasting]];
    return [`Step ${at + 1}: ${data.steps[at]}`, ["live on all tiles", rows.filter(([, bytes]) => bytes > 0)]];
  },
};

function element(tag, text, ...children) {
  const made = document.createElement(tag);
  made.textContent = text;
  made.append(...children);
  return made;
}

for (const section of document.querySelectorAll("[data-memory]")) {
  const data = JSON.parse(section.dataset.memory);
  for (const figure of section.querySelectorAll("figure")) {
    const [plot, input, cursor, chosen] = [".plot", "input", ".cursor", ".chosen"].map((it) => figure.querySelector(it));
    const [first, count] = [Number(input.min), input.max - input.min + 1];
    const within = (at) => Math.max(0, Math.min(count - 1, Math.floor(at)));
    const show = () => {
      const at = within(input.value - first);
      const [heading, ...lists] = describe[figure.dataset.noun](data, at);
      const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, cell)));
      const table = ([title, rows]) =>
        element("table", "", row("th", [title, ""]), ...rows.map(([name, bytes]) => row("td", [name, kibibytes(bytes)])));
      chosen.replaceChildren(element("p", heading), ...lists.map(table));
      for (const end of ["x1", "x2"]) cursor.setAttribute(end, `${(100 * (at + 0.5)) / count}%`);
    };
    const point = (event) => {
      const box = plot.getBoundingClientRect();
      input.value = first + within(((event.clientX - box.left) / box.width) * count);
      show();
    };
    plot.addEventListener("pointerdown", point);
    plot.addEventListener("pointermove", point);
    input.addEventListener("input", show);
    show();
  }
}
