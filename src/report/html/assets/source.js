// The source page: line selection, and the tests that execute the selected line.
"use strict";
(() => {
  const TEST_PAGE_SIZE = 200;
  const STATUS_TEXTS = {
    uncovered: "No test executes this line",
    excluded: "This line is excluded from the coverage",
    "not-compiled": "The preprocessor skipped this line",
    unmeasured: "This line has no coverage data",
  };
  const data = readJsonElement("data");
  const storedText = readJsonElement("text");
  const lines = (storedText ? decodeText(decompress(storedText)) : "").split(/\r\n|\r|\n/);
  const listing = getById("listing");

  const recordBytes = new Uint8Array(decompress(readJsonElement("records")));
  let recordOffset = 0;

  /** Reads the next LEB128 number of the records. */
  function readNumber() {
    let value = 0;
    for (let scale = 1, byte = 128; byte >= 128; scale *= 128) value += ((byte = recordBytes[recordOffset++]) & 127) * scale;
    return value;
  }

  const lineRecords = new Map();
  for (let remaining = readNumber(), lineNumber = 0; remaining > 0; remaining--) {
    lineRecords.set((lineNumber += readNumber()), { count: readNumber(), ...data.states[readNumber()], branches: [], conditions: [] });
  }
  for (let remaining = readNumber(), lineNumber = 0; remaining > 0; remaining--) {
    const range = [(lineNumber += readNumber()), readNumber(), lineNumber + readNumber(), readNumber()];
    const outcomes = [readNumber(), readNumber()].map((value) => (value === 0 ? null : value - 1));
    const record = lineRecords.get(range[0]);
    record?.branches.push({ range, outcomes });
    if (record?.status === "covered" && outcomes.includes(0)) record.status = "partial";
  }
  for (const [range, isCovered] of data.conditions) lineRecords.get(range[0])?.conditions.push({ range, isCovered });
  const { changed = [], lost = [] } = window.changes?.get(data.path) ?? {};
  for (const lineNumber of changed) Object.assign(lineRecords.get(lineNumber) ?? {}, { isChanged: true });
  for (const group of lost) {
    for (const lineNumber of group.lines) Object.assign(lineRecords.get(lineNumber) ?? {}, { lost: group });
  }
  getById("changed").hidden = changed.length === 0;
  getById("lost").hidden = lost.length === 0;

  if (lines.at(-1) === "") lines.pop();
  const recordedLines = [...lineRecords.keys()];
  while (lines.length < (recordedLines.at(-1) ?? 0)) lines.push("");
  const getRow = renderListing(listing, lines, lineRecords);
  const isUncovered = (lineNumber) => lineRecords.get(lineNumber)?.status === "uncovered";
  const uncoveredStarts = recordedLines.filter((line, index) => isUncovered(line) && !isUncovered(recordedLines[index - 1]));

  let selectedLine = 0;
  let tests = [];

  function filterTests() {
    const matches = createMatcher(getById("filter"));
    return tests.filter((test) => matches(test.name));
  }

  function createTestItem({ name, failed }) {
    const suitePrefix = /^.*? :: /.exec(name)?.[0] ?? "";
    const tag = failed ? [createElement("span", { className: "tag failure" }, "FAILED"), " "] : [];
    return createElement("li", {}, ...tag, createElement("span", { className: "muted" }, suitePrefix), name.slice(suitePrefix.length));
  }

  function renderTests(limit = TEST_PAGE_SIZE) {
    const matchingTests = filterTests();
    getById("tests").replaceChildren(...matchingTests.slice(0, limit).map(createTestItem));
    getById("test-tools").hidden = tests.length === 0;
    getById("more").hidden = matchingTests.length <= limit;
    getById("more").textContent = `Show more of ${formatNumber(matchingTests.length)}`;
    getById("more").onclick = () => renderTests(limit * 5);
  }

  /** Returns the part of a range that is on its first line. Columns count UTF-8 bytes from 1. */
  function getSnippet([line, column, endLine, endColumn]) {
    const bytes = new TextEncoder().encode(lines[line - 1] ?? "");
    return endLine === line ? decodeText(bytes.slice(column - 1, endColumn - 1)) : `${decodeText(bytes.slice(column - 1))} …`;
  }

  function renderLineDetails(record, testCountText = "") {
    const createParagraph = (...children) => createElement("p", {}, ...children);
    const createTag = (text, isCovered) => createElement("span", { className: isCovered ? "tag" : "tag failure" }, text);
    const createOutcome = (name, count) => (count === null ? "" : createTag(`${name} ${formatNumber(count)}`, count > 0));
    const createSnippet = (range) => createElement("code", {}, getSnippet(range));

    let summary = "This line has no executable code";
    if (record) summary = STATUS_TEXTS[record.status] ?? `Executed ${formatCount(record.count, "time")}${testCountText}`;
    const paragraphs = [createParagraph(record?.reason ? `${summary}: ${record.reason}.` : `${summary}.`)];
    if (record?.lost) {
      const { tests: names, test_count: testCount } = record.lost;
      const suffix = testCount > names.length ? ` and ${formatNumber(testCount - names.length)} more` : "";
      paragraphs.push(createParagraph(`In the baseline, it was executed by ${names.join(", ")}${suffix}.`));
    }
    for (const { range, outcomes } of record?.branches ?? []) {
      paragraphs.push(createParagraph(createSnippet(range), " ", createOutcome("true", outcomes[0]), " ", createOutcome("false", outcomes[1])));
    }
    for (const { range, isCovered } of record?.conditions ?? []) {
      paragraphs.push(createParagraph(createSnippet(range), " ", createTag(isCovered ? "MC/DC covered" : "MC/DC uncovered", isCovered)));
    }
    getById("line-details").replaceChildren(...paragraphs);
  }

  /** Line 0 clears the selection. */
  async function selectLine(lineNumber, block = "nearest") {
    if (selectedLine) getRow(selectedLine).classList.remove("selected");
    selectedLine = lineNumber >= 1 && lineNumber <= lines.length ? lineNumber : 0;
    getById("selection").hidden = !selectedLine;
    getById("guide").hidden = !!selectedLine;
    if (selectedLine || location.hash) history.replaceState(null, "", selectedLine ? `#L${lineNumber}` : "#");
    if (!selectedLine) return;
    getRow(lineNumber).classList.add("selected");
    const { scrollLeft } = listing;
    getRow(lineNumber).scrollIntoView({ block });
    listing.scrollLeft = scrollLeft;

    const record = lineRecords.get(lineNumber);
    getById("line-title").textContent = `Line ${lineNumber}`;
    renderLineDetails(record);
    tests = [];
    renderTests();
    if (!record?.set) return;
    try {
      const loadedTests = await testSets.loadTests(record.set);
      if (selectedLine !== lineNumber) return;
      tests = loadedTests;
      renderLineDetails(record, `, in ${formatCount(tests.length, "test")}`);
      renderTests();
    } catch (error) {
      if (selectedLine === lineNumber) getById("line-details").append(createElement("p", { className: "notice" }, error.message));
    }
  }

  const selectFromHash = () => selectLine(Number(/^#L(\d+)$/.exec(location.hash)?.[1] ?? 0), "center");
  const selectNext = () => selectLine(recordedLines.find((line) => line > selectedLine) ?? selectedLine);
  const selectPrevious = () => selectLine(recordedLines.findLast((line) => line < selectedLine) ?? selectedLine);
  const selectNextUncovered = () =>
    selectLine(uncoveredStarts.find((line) => line > selectedLine) ?? uncoveredStarts[0] ?? selectedLine, "center");
  const selectPreviousUncovered = () =>
    selectLine(uncoveredStarts.findLast((line) => line < selectedLine) ?? uncoveredStarts.at(-1) ?? selectedLine, "center");
  const clearSelection = (event) => {
    if (event.target !== getById("filter")) selectLine(0);
    listing.focus();
  };

  listing.onclick = (event) => {
    const row = event.target.closest(".line");
    if (!row || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    selectLine(row.lineNumber);
  };
  Object.assign(getById("next"), { onclick: selectNextUncovered, disabled: uncoveredStarts.length === 0 });
  Object.assign(getById("previous"), { onclick: selectPreviousUncovered, disabled: uncoveredStarts.length === 0 });
  getById("filter").oninput = () => renderTests();
  getById("copy-tests").onclick = ({ target }) => copyToClipboard(target, filterTests().map((test) => `${test.name}\n`).join(""));
  bindKeys({
    j: selectNext,
    k: selectPrevious,
    n: selectNextUncovered,
    p: selectPreviousUncovered,
    "/": () => getById("filter").focus(),
    Escape: clearSelection,
  });
  bindKeys({ ArrowDown: selectNext, ArrowUp: selectPrevious }, listing);
  addEventListener("hashchange", selectFromHash);
  listing.focus();
  selectFromHash();
})();
