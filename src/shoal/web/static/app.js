// The frame, the address, and keeping the page up to date.

const VIEWS = { overview: overviewView, agents: agentsView, trunk: trunkView, memory: memoryView };
const capital = (word) => word[0].toUpperCase() + word.slice(1);
let renderings = 0;

function address() {
  const [run, view, ...rest] = location.hash.slice(1).split("/").map(decodeURIComponent);
  return [run || site.first, Object.hasOwn(VIEWS, view) ? view : "overview", rest];
}

function switchTheme() {
  const isDark = getComputedStyle(document.documentElement).colorScheme === "dark";
  document.documentElement.dataset.theme = isDark ? "light" : "dark";
  if (!isReport) localStorage.setItem("theme", document.documentElement.dataset.theme);
  drawCharts();
}

// Until another run is drawn, the links and buttons of the last one must not work.
function freeze() {
  for (const node of document.querySelectorAll(".heading, .tabs, main")) node.inert = true;
}

function header(run, view) {
  const onchange = (event) => (freeze(), (location.hash = `${event.target.value}/${view}`));
  const status = run.paused ? "paused" : run.status;
  const words = { review: "needs review", budget: "out of budget", time: "out of time", running: isReport ? "running when this was written" : "running" };
  return h("header",
    h("div.top", h("a.brand", { href: place("overview") }, "Shoal"),
      site.runs.length > 1 ? h("select", { "aria-label": "Run", onchange }, site.runs.map((name) => h("option", { selected: name === site.run, "data-key": `${name} ${site.run}` }, name))) : h("span.soft.mono", site.run),
      h("button.quiet", { onclick: switchTheme, "aria-label": "Switch between light and dark" }, "◐")),
    h("div.heading", h("div", h("h1", { title: run.goal }, run.goal.trim().split("\n")[0]),
      h("p.soft", badge(words[status] ?? status, status), ` ${run.team} team · ${duration(run.seconds)}${run.time_limit ? ` of ${duration(run.time_limit)}` : ""} · ${cost(run.total)}`)), runActions(run)),
    h("nav.tabs", { "aria-label": "Views" }, Object.keys(VIEWS).map((name) => h("a", { href: place(name), "aria-current": name === view && "page" }, capital(name)))));
}

async function render() {
  const turn = ++renderings;
  let page;
  try {
    if (!site.runs.length) await loadSite();
    const [name, view, rest] = address();
    if (name !== site.run) freeze();
    site.run = name;
    const run = await get("overview");
    const body = await VIEWS[view](run, rest).catch((error) => h("p.warning", error.message));
    document.title = plain(`${capital(run.paused ? "paused" : run.status)} · ${run.goal.slice(0, 60)} · Shoal`);
    page = [header(run, view), h("main", { "data-key": `${name}/${view}/${view === "memory" ? "" : rest[0] ?? "~"}` }, body)];
  } catch (error) {
    page = h("main", h("p.warning", { role: "alert" }, error.message));
  }
  if (turn !== renderings) return;
  morph(document.getElementById("page"), h("div", { id: "page" }, page));
  setTimeout(drawCharts);
}

// The longer an update takes, the longer the pause after it, so that watching a large run costs that run little.
async function follow() {
  for (let seen, drawnAt = Date.now(); ; ) {
    const began = Date.now();
    if (!document.hidden) {
      const pulse = await get("pulse").then((answer) => answer.pulse.join(), ({ message }) => message);
      const isStale = began - drawnAt > 10_000; // Clocks move, and new runs start, without an event in this one.
      if (isStale) await loadSite().catch(() => {});
      if (pulse !== seen || (isStale && pulse.endsWith("true"))) await render();
      [seen, drawnAt] = [pulse, isStale ? began : drawnAt];
    }
    await new Promise((wake) => setTimeout(wake, Math.min(10_000, Math.max(1000, 20 * (Date.now() - began)))));
  }
}

if (!isReport) {
  takeToken();
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
}
addEventListener("hashchange", async () => {
  if (!isReport) takeToken();
  document.querySelector("dialog")?.close(); // It would act on whichever run is shown next.
  await render();
  const wanted = document.querySelector(".wanted");
  wanted ? wanted.scrollIntoView({ block: "center" }) : scrollTo(0, 0);
});
addEventListener("resize", drawCharts);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);
render().then(() => isReport || follow());
