// Node's runner passes a file that exits with 0 in the middle of its tests. This makes it fail.
if (process.env.NODE_TEST_CONTEXT && require("node:worker_threads").isMainThread) {
  // A program that a test forks would inherit the option.
  const { execArgv } = process;
  for (let at; (at = execArgv.findIndex((option) => option.endsWith(__filename))) >= 0; ) {
    if (execArgv[at] === __filename) execArgv.splice(at - 1, 2);
    else execArgv.splice(at, 1);
  }
  const fs = require("node:fs");
  const file = process.argv[1];
  const names = [file, require("node:url").pathToFileURL(file)];
  const source = fs.readFileSync(file, "utf8");

  // A test file may call process.exit itself, to be rid of open handles.
  const isItsOwn = (stack) => {
    const caller = String(stack).split("\n").slice(2).find((frame) => !/[ (]node:/.test(frame)) ?? "";
    const [, line, column] = /:(\d+):(\d+)\)?$/.exec(caller) ?? [];
    const isHere = names.some((name) => caller.includes(`${name}:`));
    return isHere && source.split("\n")[line - 1]?.startsWith("exit(", column - 1);
  };

  // A plain script may rightly end by exiting.
  let mayExit = !source.includes("node:test");
  process.on("beforeExit", () => (mayExit = true));
  process.on("exit", () => (mayExit ||= isItsOwn(new Error().stack)));
  // process.exit ends in this, which code can also call by itself.
  const { reallyExit } = process;
  process.reallyExit = (code) => {
    if (code || mayExit) return reallyExit(code);
    fs.writeSync(2, "Error: the process exited before its tests had ended\n");
    return reallyExit(1);
  };
}
// Coverage leaves out a script that is not named after a file.
//# sourceURL=shoal-exit
