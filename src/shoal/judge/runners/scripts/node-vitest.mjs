// Writes the part of Vitest's JSON report that node.py reads. The built-in one would take over `--outputFile`.
import { writeFileSync } from "node:fs";

const path = process.env.SHOAL_NODE_REPORT;
const messages = (task) => (task.result?.errors ?? []).map((error) => error.stack || error.message);

function* cases(suite, ancestorTitles) {
  for (const task of suite.tasks ?? []) {
    if (task.tasks) {
      yield* cases(task, [...ancestorTitles, task.name]);
    } else {
      const status = { pass: "passed", fail: "failed" }[task.result?.state] ?? "pending";
      yield { ancestorTitles, title: task.name, status, failureMessages: messages(task) };
    }
  }
}

export default class {
  onInit(vitest) {
    this.vitest = vitest;
  }

  onTestRunEnd() {
    const testResults = this.vitest.state.getFiles().map((file) => ({
      name: file.filepath,
      status: file.result?.state === "fail" ? "failed" : "passed",
      message: file.result?.errors?.[0]?.message ?? "",
      assertionResults: [...cases(file, [])],
    }));
    writeFileSync(path, JSON.stringify({ testResults }));
  }

  // The name of that hook before Vitest 3.
  onFinished() {
    this.onTestRunEnd();
  }
}
