// Loads the tests of a line on demand. fetch() fails on file: URLs, so each data file is a script
// that calls testSets.register().
"use strict";

const testSets = (() => {
  const promises = new Map();
  const payloads = new Map();

  function loadData(name, decode) {
    if (!promises.has(name)) {
      const script = createElement("script", { src: `../data/${name}.js` });
      const loaded = new Promise((resolve) => (script.onload = script.onerror = resolve));
      document.head.append(script);
      const decodePayload = async () => {
        await loaded;
        if (!payloads.has(name)) throw new Error(`html/data/${name}.js is missing. Extract the complete report.`);
        return decode(decompress(payloads.get(name)));
      };
      promises.set(name, decodePayload());
    }
    return promises.get(name);
  }

  /** Splits a block into its sets. Each is prefixed with its size as a little-endian u32. */
  function splitBlock(buffer) {
    const views = [];
    for (let offset = 0, size; offset < buffer.byteLength; offset += 4 + size) {
      size = new DataView(buffer).getUint32(offset, true);
      views.push(new DataView(buffer, offset + 4, size));
    }
    return views;
  }

  /** Returns the integers of a bitmap in the portable Roaring format. */
  function decodeRoaring(view) {
    const SERIAL_COOKIE = 12347;
    const MAX_ARRAY_CARDINALITY = 4096;
    const NO_OFFSET_THRESHOLD = 4;
    let offset = 0;
    const readUint16 = () => view.getUint16((offset += 2) - 2, true);
    const hasRuns = readUint16() === SERIAL_COOKIE;
    const containerCount = hasRuns ? readUint16() + 1 : view.getUint32(4, true);
    offset = hasRuns ? 4 + Math.ceil(containerCount / 8) : 8;
    const headers = Array.from({ length: containerCount }, () => [readUint16() * 0x10000, readUint16() + 1]);
    if (!hasRuns || containerCount >= NO_OFFSET_THRESHOLD) offset += 4 * containerCount;

    const values = [];
    for (const [index, [base, cardinality]] of headers.entries()) {
      if (hasRuns && (view.getUint8(4 + (index >> 3)) >> (index & 7)) & 1) {
        for (let runCount = readUint16(); runCount > 0; runCount--) {
          const start = base + readUint16();
          const end = start + readUint16();
          for (let value = start; value <= end; value++) values.push(value);
        }
      } else if (cardinality <= MAX_ARRAY_CARDINALITY) {
        for (let remaining = cardinality; remaining > 0; remaining--) values.push(base + readUint16());
      } else {
        for (let low = 0; low < 0x10000; low += 16) {
          for (let bits = readUint16(), bit = 0; bits; bits >>= 1, bit++) if (bits & 1) values.push(base + low + bit);
        }
      }
    }
    return values;
  }

  /** Returns the tests of set `setIndex` in block `blockIndex`, failed tests first. */
  async function loadTests([blockIndex, setIndex]) {
    const [sets, { units, failed }] = await Promise.all([loadData(`sets-${blockIndex}`, splitBlock), loadData("tests", parseJson)]);
    const failedNames = new Set(failed);
    const names = new Set(decodeRoaring(sets[setIndex]).flatMap((unitId) => units[unitId] ?? []));
    return [...names].map((name) => ({ name, failed: failedNames.has(name) })).sort((a, b) => b.failed - a.failed);
  }

  return { loadTests, register: (name, block) => payloads.set(name, block) };
})();
