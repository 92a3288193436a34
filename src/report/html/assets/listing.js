// Renders a source file in chunks. In a long file, a chunk stays plain text, which the browser can
// search, until it is near the viewport.
"use strict";

/**
 * `lineRecords` maps a line number to `{count, status, isChanged}`. Returns a function from a line
 * number to its row element.
 */
function renderListing(container, lines, lineRecords) {
  const CHUNK_SIZE = 100;
  const MAX_EAGER_LINES = 2000;
  const highlightLine = syntax.createHighlighter(lines, "c");
  const compactFormat = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

  function createRow(index) {
    const record = lineRecords.get(index + 1);
    const hasCount = ["covered", "partial", "uncovered"].includes(record?.status);
    const classes = ["line", record?.status, record?.isChanged && "changed", record?.lost && "lost"];
    return createElement(
      "div",
      { className: classes.filter(Boolean).join(" "), lineNumber: index + 1 },
      createElement("a", { href: `#L${index + 1}`, tabIndex: -1 }, index + 1),
      createElement("span", { className: "hits" }, hasCount ? compactFormat.format(record.count) : record ? "–" : ""),
      createElement("code", {}, ...highlightLine(index)),
    );
  }

  function renderChunk(chunk) {
    if (!chunk.classList.contains("plain")) return chunk;
    observer.unobserve(chunk);
    chunk.classList.remove("plain");
    chunk.replaceChildren(...Array.from({ length: chunk.rowCount }, (_, offset) => createRow(chunk.firstIndex + offset)));
    return chunk;
  }

  const renderVisibleChunks = (entries) => entries.forEach((entry) => entry.isIntersecting && renderChunk(entry.target));
  const observer = new IntersectionObserver(renderVisibleChunks, { root: container, rootMargin: "1500px" });
  const countColumns = (line) => line.length + 7 * (line.includes("\t") ? line.split("\t").length - 1 : 0);
  container.style.setProperty("--columns", lines.reduce((maximum, line) => Math.max(maximum, countColumns(line)), 0));

  const chunks = [];
  for (let firstIndex = 0; firstIndex < lines.length; firstIndex += CHUNK_SIZE) {
    const chunkLines = lines.slice(firstIndex, firstIndex + CHUNK_SIZE);
    const rowCount = chunkLines.length;
    const properties = { className: "chunk plain", firstIndex, rowCount, style: `--rows:${rowCount}` };
    const chunk = container.appendChild(createElement("div", properties, chunkLines.join("\n")));
    chunks.push(chunk);
    if (lines.length <= MAX_EAGER_LINES) renderChunk(chunk);
    else observer.observe(chunk);
  }
  return (lineNumber) => renderChunk(chunks[Math.floor((lineNumber - 1) / CHUNK_SIZE)]).children[(lineNumber - 1) % CHUNK_SIZE];
}
