// The overview page: collapses long lists, and highlights the errors in test output.
"use strict";
{
  const VISIBLE_ITEM_COUNT = 8;
  const ERROR_PATTERN = /\b(error|ERROR): /;
  const TRACE_PATTERN = /^(\+ |\$ "|# (RUN|executed|[.`]-))/;
  const classifyLine = (line) => (TRACE_PATTERN.test(line) ? "muted" : ERROR_PATTERN.test(line) ? "error" : "");

  for (const list of document.querySelectorAll("[data-collapse]")) {
    const hiddenItems = [...list.children].slice(VISIBLE_ITEM_COUNT);
    if (hiddenItems.length < 3) continue;
    for (const item of hiddenItems) item.hidden = true;
    const expandList = () => {
      for (const item of hiddenItems) item.hidden = false;
      buttonRow.remove();
      hiddenItems[0].querySelector("summary, a")?.focus();
    };
    const button = createElement("button", { type: "button", onclick: expandList }, `Show all ${list.dataset.collapse}`);
    const buttonRow = list.appendChild(createElement("p", { className: "row" }, button));
  }

  for (const details of document.querySelectorAll("#failures details:has(pre)")) {
    const highlightOutput = () => {
      const output = details.querySelector("pre");
      const lines = output.textContent.split(/(?<=\n)/);
      output.replaceChildren(...lines.map((line) => createElement("span", { className: classifyLine(line) }, line)));
      // lit stops at the first RUN line that fails, so scroll to the last one.
      const lastRunIndex = lines.findLastIndex((line) => line.includes("RUN: at line"));
      const candidates = [...output.children].slice(Math.max(lastRunIndex, 0));
      const firstError = candidates.find((line) => line.className === "error") ?? candidates[0];
      output.scrollTop = firstError.offsetTop - 120;
    };
    if (details.open) highlightOutput();
    else details.addEventListener("toggle", highlightOutput, { once: true });
  }
}
