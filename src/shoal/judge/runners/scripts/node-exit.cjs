// Node's runner passes a file that exits with 0 in the middle of its tests. This makes it fail.
if (process.env.NODE_TEST_CONTEXT && require("node:worker_threads").isMainThread) {
  const fs = require("node:fs");
  const isTestFile = !process.env.SHOAL_IN_TEST_FILE;
  process.env.SHOAL_IN_TEST_FILE = "1";
  let ranOut = false;
  process.on("beforeExit", () => (ranOut = true));
  process.on("exit", (code) => {
    // A plain script may rightly end by exiting.
    if (isTestFile && !ranOut && !code && fs.readFileSync(process.argv[1], "utf8").includes("node:test")) {
      fs.writeSync(2, "Error: the process exited before its tests had ended\n");
      process.exitCode = 1;
    }
  });
}
