// The file table: a tree when sorted by name, and a flat list when sorted by coverage. Only the rows
// of expanded directories are in the DOM.
"use strict";
{
  const MAX_INITIAL_ROWS = 60;
  const PAGE_SIZE = 500;
  const METRICS = ["lines", "functions", "branches"];

  // `totals` contains the covered and the total count of each metric.
  const files = readJsonElement("data").map(([path, page, totals]) => ({ path, page, totals }));
  const tableBody = getById("tree").tBodies[0];
  const collator = new Intl.Collator("en", { numeric: true });
  // history.state restores the table when the user navigates back.
  const state = history.state ?? { sortKey: "name", isReversed: false, filter: "", expanded: {}, rowLimit: PAGE_SIZE };
  let matchingFiles;
  let root;

  function buildTree() {
    const createDirectory = (name, path) => ({ name, path, children: new Map(), totals: [0, 0, 0, 0, 0, 0] });
    const rootDirectory = createDirectory("", "");
    for (const file of matchingFiles) {
      const components = file.path.split("/");
      const name = components.pop();
      let node = rootDirectory;
      for (const component of components) {
        if (!node.children.has(component)) node.children.set(component, createDirectory(component, `${node.path}${component}/`));
        node = node.children.get(component);
        file.totals.forEach((value, index) => (node.totals[index] += value));
      }
      node.children.set(file, { ...file, name });
    }
    return collapseChains(rootDirectory);
  }

  /** Merges each directory whose only child is a directory with that child. */
  function collapseChains(node) {
    if (!node.children) return node;
    node.children = [...node.children.values()].map(collapseChains);
    const [child] = node.children;
    const isChain = node.path && node.children.length === 1 && child.children;
    return isChain ? { ...child, name: `${node.name}/${child.name}` } : node;
  }

  /** Expands directories breadth-first up to MAX_INITIAL_ROWS, or all of them if there is a filter. */
  function expandInitialDirectories() {
    let rowCount = root.children.length;
    const queue = [...root.children];
    for (const node of queue) {
      if (!node.children) continue;
      const isOnlyRoot = root.children.length === 1 && node === root.children[0];
      node.isExpanded = state.filter !== "" || isOnlyRoot || rowCount + node.children.length <= MAX_INITIAL_ROWS;
      if (!node.isExpanded) continue;
      rowCount += node.children.length;
      queue.push(...node.children);
    }
  }

  const getRatio = (node, metric) => node.totals.slice(METRICS.indexOf(metric) * 2).slice(0, 2);
  const countUncovered = (node) => node.totals[1] - node.totals[0];
  const isExpanded = (node) => state.expanded[node.path] ?? node.isExpanded ?? false;

  function listTreeRows(node, depth, rows) {
    const direction = state.isReversed ? -1 : 1;
    for (const child of node.children.sort((a, b) => !a.children - !b.children || direction * collator.compare(a.name, b.name))) {
      rows.push({ node: child, depth });
      if (child.children && isExpanded(child)) listTreeRows(child, depth + 1, rows);
    }
    return rows;
  }

  /** Sorts all files by `state.sortKey`, the least covered first. Files without that metric are last. */
  function listFlatRows() {
    const direction = state.isReversed ? -1 : 1;
    const getSortValue = (file) => {
      if (state.sortKey === "uncovered") return -direction * countUncovered(file);
      const [covered, total] = getRatio(file, state.sortKey);
      return total ? (direction * covered) / total : 2;
    };
    const compareFiles = (a, b) =>
      getSortValue(a) - getSortValue(b) || countUncovered(b) - countUncovered(a) || collator.compare(a.path, b.path);
    return matchingFiles.toSorted(compareFiles).map((file) => ({ node: { ...file, name: file.path }, depth: -1 }));
  }

  function createPercentCell([covered, total]) {
    const text = total ? `${(Math.floor((covered * 1000) / total) / 10).toFixed(1)}%` : "–";
    return createElement("td", { title: `${formatNumber(covered)} of ${formatNumber(total)}` }, text);
  }

  function createRow({ node, depth }) {
    const label = node.children
      ? createElement("button", { type: "button", className: "directory", onclick: () => toggleDirectory(node) }, `${node.name}/`)
      : createElement("a", { href: node.page }, node.name);
    if (node.children) label.setAttribute("aria-expanded", isExpanded(node));
    const [covered, total] = getRatio(node, "lines");
    const barFill = createElement("span", { style: `width:${(covered * 100) / (total || 1)}%` });
    return createElement(
      "tr",
      { node, depth },
      createElement("th", { scope: "row", style: `--depth:${depth}` }, label),
      createElement("td", {}, createElement("span", { className: total ? "bar" : "bar empty" }, barFill)),
      createPercentCell([covered, total]),
      createElement("td", { className: countUncovered(node) ? "" : "muted" }, formatNumber(countUncovered(node))),
      createPercentCell(getRatio(node, "functions")),
      createPercentCell(getRatio(node, "branches")),
    );
  }

  function renderTable(focusedPath) {
    const rows = state.sortKey === "name" ? listTreeRows(root, 0, []) : listFlatRows();
    tableBody.replaceChildren(...rows.slice(0, state.rowLimit).map(createRow));

    const showAllRows = () => {
      const firstHiddenPath = rows[state.rowLimit].node.path;
      state.rowLimit = rows.length;
      renderTable(firstHiddenPath);
    };
    const showAllButton = createElement("button", { type: "button", onclick: showAllRows }, `Show all ${formatNumber(rows.length)} rows`);
    getById("tree-note").hidden = rows.length > 0 && rows.length <= state.rowLimit;
    getById("tree-note").replaceChildren(rows.length ? showAllButton : "No file matches.");
    const order = state.isReversed !== (state.sortKey === "uncovered") ? "descending" : "ascending";
    for (const button of document.querySelectorAll("[data-sort]")) {
      button.parentNode.setAttribute("aria-sort", button.dataset.sort === state.sortKey ? order : "none");
    }
    focusRow([...tableBody.rows].find((row) => row.node.path === focusedPath));
    history.replaceState(state, "");
  }

  const focusRow = (row) => row?.querySelector("a, button").focus();

  function toggleDirectory(node) {
    state.expanded[node.path] = !isExpanded(node);
    renderTable(node.path);
  }

  function applyFilter() {
    const matches = createMatcher(getById("filter"));
    matchingFiles = files.filter((file) => matches(file.path));
    getById("file-count").textContent = formatNumber(matchingFiles.length);
    root = buildTree();
    expandInitialDirectories();
    renderTable();
  }

  getById("filter").value = state.filter;
  getById("filter").oninput = () => {
    Object.assign(state, { filter: getById("filter").value, expanded: {}, rowLimit: PAGE_SIZE });
    applyFilter();
  };
  getById("filter").onkeydown = (event) => {
    if (event.key === "Enter") tableBody.querySelector("a")?.click();
    if (event.key !== "ArrowDown") return;
    event.preventDefault();
    focusRow(tableBody.rows[0]);
  };
  for (const button of document.querySelectorAll("[data-sort]")) {
    button.onclick = () => {
      state.isReversed = state.sortKey === button.dataset.sort && !state.isReversed;
      state.sortKey = button.dataset.sort;
      renderTable();
    };
  }

  const withRow = (handler) => (event) => handler(event.target.closest("tr"));
  bindKeys({ "/": () => getById("filter").focus() });
  bindKeys(
    {
      ArrowDown: withRow((row) => focusRow(row.nextSibling)),
      ArrowUp: withRow((row) => focusRow(row.previousSibling)),
      ArrowRight: withRow((row) => row.node.children && (isExpanded(row.node) ? focusRow(row.nextSibling) : toggleDirectory(row.node))),
      ArrowLeft: withRow((row) => {
        if (row.node.children && isExpanded(row.node)) return toggleDirectory(row.node);
        focusRow([...tableBody.rows].slice(0, row.sectionRowIndex).findLast((candidate) => candidate.depth < row.depth));
      }),
    },
    tableBody,
  );
  applyFilter();
}
