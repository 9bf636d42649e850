// Mocha takes one reporter. This writes the part of its JSON report that node.py reads, beside the project's own.
const { realpathSync, writeFileSync } = require("node:fs");
const { createRequire } = require("node:module");

const path = process.env.SHOAL_NODE_REPORT;
delete process.env.SHOAL_NODE_REPORT; // A worker or a test may load this file again.
if (path) {
  const exported = createRequire(realpathSync(process.argv[1]))("mocha");
  const { prototype } = exported.Mocha ?? exported;
  const { run } = prototype;
  prototype.run = function (...given) {
    prototype.run = run;
    const report = { passes: [], failures: [], pending: [] };
    const addTo = (list) => (test, error) =>
      list.push({ title: test.title, fullTitle: test.fullTitle(), file: test.file, err: { message: error?.message } });
    return run
      .apply(this, given)
      .on("pass", addTo(report.passes))
      .on("fail", addTo(report.failures))
      .on("pending", addTo(report.pending))
      .on("end", () => writeFileSync(path, JSON.stringify(report)));
  };
}
// Coverage leaves out a script that is not named after a file.
//# sourceURL=shoal-mocha
