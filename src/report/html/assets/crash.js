// The crash page.
"use strict";
{
  const MAX_HIGHLIGHTED_LINES = 5000;

  // With an absolute path, the reproducer command runs from any working directory.
  const directory = getById("crash-directory");
  if (directory && location.protocol === "file:") {
    const path = decodeURIComponent(new URL(directory.dataset.path, location.href).pathname);
    directory.textContent = /^[\w/.-]+$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`;
  }

  // The input is stored as JSON, because the HTML parser would normalize its line endings.
  const input = getById("input");
  if (input) {
    input.textContent = readJsonElement("data");
    const lines = input.textContent.split("\n");
    if (input.textContent && lines.length <= MAX_HIGHLIGHTED_LINES) {
      const highlightLine = syntax.createHighlighter(lines, input.dataset.language);
      input.replaceChildren();
      lines.forEach((_, index) => input.append(index ? "\n" : "", ...highlightLine(index)));
    }
  }

  const formatStack = (list) => [...list.children].map((frame, index) => `#${index} ${frame.textContent}\n`).join("");
  for (const button of document.querySelectorAll("[data-copy]")) {
    const source = getById(button.dataset.copy);
    button.onclick = () => copyToClipboard(button, source.id === "stack" ? formatStack(source) : source.textContent);
  }
}
