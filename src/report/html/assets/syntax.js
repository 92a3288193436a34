// Approximate syntax highlighting for C, C++, MLIR and LLVM IR. It never changes the text.
"use strict";

const syntax = (() => {
  /** Longer lines are not tokenized, which bounds the matching time. */
  const MAX_LINE_LENGTH = 2000;
  const C_KEYWORDS = `alignas auto bool break case catch char class const consteval constexpr continue decltype default
    delete do double else enum explicit extern false final float for friend goto if inline int long mutable namespace
    new noexcept nullptr operator override private protected public return short signed sizeof static static_assert
    static_cast struct switch template this throw true try typedef typename union unsigned using virtual void volatile
    while`.split(/\s+/).join("|");
  const string = String.raw`"(?:[^"\\]|\\.)*"`;
  const createGrammar = (rules) => ({
    classNames: Object.keys(rules),
    pattern: new RegExp(Object.values(rules).map((rule) => `(${rule})`).join("|"), "g"),
  });
  const grammars = {
    c: createGrammar({
      comment: String.raw`//.*|/\*.*?(?:\*/|$)`,
      string: String.raw`${string}|'(?:[^'\\]|\\.){1,4}'`,
      keyword: String.raw`^\s*#\s*\w+|\b(?:${C_KEYWORDS})\b`,
      value: String.raw`\b\d[\w.']*`,
    }),
    mlir: createGrammar({
      comment: "//.*",
      string,
      value: String.raw`[%@^][\w$.#-]+`,
      keyword: String.raw`\b[a-z_]\w*(?:\.[a-z_]\w*)+|\b(?:module|return)\b`,
    }),
    llvm: createGrammar({
      comment: ";.*",
      string,
      value: String.raw`[%@!][\w$.-]+`,
      keyword: String.raw`\b(?:define|declare|target|attributes|call|ret|br|phi|load|store)\b`,
    }),
    text: createGrammar({ string }),
  };
  grammars.cpp = grammars.c;

  /** Returns `tokens` as [text, className] pairs, and whether the line ends inside a block comment. */
  function tokenizeLine(line, { classNames, pattern }, startsInComment) {
    const tokens = [];
    let offset = 0;
    if (startsInComment) {
      if (!line.includes("*/")) return { tokens: [[line, "comment"]], endsInComment: true };
      offset = line.indexOf("*/") + 2;
      tokens.push([line.slice(0, offset), "comment"]);
    }
    let endsInComment = false;
    pattern.lastIndex = offset;
    for (let match; line.length <= MAX_LINE_LENGTH && (match = pattern.exec(line)); offset = pattern.lastIndex) {
      const [text, ...groups] = match;
      tokens.push([line.slice(offset, match.index)], [text, classNames[groups.findIndex(Boolean)]]);
      endsInComment = text.startsWith("/*") && !text.slice(2).endsWith("*/");
    }
    tokens.push([line.slice(offset)]);
    return { tokens, endsInComment };
  }

  /** Returns a function from an index into `lines` to that line's DOM nodes. */
  function createHighlighter(lines, language) {
    const grammar = grammars[language] ?? grammars.text;
    const startsInComment = [];
    let isInComment = false;
    for (const line of lines) {
      startsInComment.push(isInComment);
      if (line.includes(isInComment ? "*/" : "/*")) isInComment = tokenizeLine(line, grammar, isInComment).endsInComment;
    }
    const createNode = ([text, className]) => (className ? createElement("span", { className }, text) : text);
    return (index) => tokenizeLine(lines[index], grammar, startsInComment[index]).tokens.filter(([text]) => text).map(createNode);
  }

  return { createHighlighter };
})();
