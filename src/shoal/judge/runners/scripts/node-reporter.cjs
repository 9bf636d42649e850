// A reporter for `node --test` that writes the part of Jest's JSON report that node.py reads.
const { existsSync, readFileSync, writeFileSync } = require("node:fs");
const { resolve } = require("node:path");

// Since Node 22, a file all of whose tests are filtered out is reported like a plain script.
const isFilteredOut = (file) =>
  process.execArgv.some((option) => option.startsWith("--test-name-pattern")) &&
  existsSync(file) &&
  readFileSync(file, "utf8").includes("node:test");

module.exports = async function* (events) {
  const files = new Map();
  const titles = [];
  let top;
  const entry = (name) => {
    if (!files.has(name)) files.set(name, { name, status: "passed", message: "", assertionResults: [] });
    return files.get(name);
  };
  const report = () => JSON.stringify({ testResults: [...files.values()] });
  // With --test-force-exit, Node 20 does not wait for a reporter's file to be written.
  const path = process.env.SHOAL_NODE_REPORT;
  if (path) process.on("exit", () => writeFileSync(path, report()));
  for await (const { type, data } of events) {
    if (type === "test:stderr" && data.file) {
      const file = entry(resolve(data.file));
      file.message = (file.message + data.message).slice(-8000);
    } else if (type === "test:start") {
      titles.splice(data.nesting, Infinity, data.name);
      // A subtest that a helper declares has the helper as its file.
      if (data.nesting === 0) top = resolve(data.file ?? data.name);
    } else if (type === "test:pass" || type === "test:fail") {
      const file = entry(top);
      const error = data.details?.error;
      const failed = type === "test:fail";
      if (data.nesting === 0 && resolve(data.name) === top) {
        file.status = failed ? "failed" : isFilteredOut(top) ? "passed" : "script";
      } else if (data.details?.type !== "suite" || (failed && error?.failureType !== "subtestsFailed")) {
        const isSkipped = [data.skip, data.todo].some((mark) => mark !== undefined && mark !== false);
        file.assertionResults.push({
          ancestorTitles: titles.slice(0, data.nesting),
          title: data.name,
          status: isSkipped ? "pending" : failed ? "failed" : "passed",
          failureMessages: failed ? [String(error?.cause?.message ?? error?.message)] : [],
          isSuite: data.details?.type === "suite",
        });
      }
    }
  }
  if (!path) yield report();
};
// Coverage leaves out a script that is not named after a file.
//# sourceURL=shoal-reporter
