// The contents and the browser of transcripts. Text enters the page only as text nodes.
const byId = (id) => document.getElementById(id);
const element = (tag, className, ...children) => {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
};

for (const section of document.querySelectorAll("section[data-name]")) {
  const link = element("a", "", section.dataset.name);
  document.querySelector("nav").append(Object.assign(link, { href: `#${section.id}` }));
}

const PAGE = 10;
const UNEDITED = "none";
const TEXTS = ["behaviour", "item", "variant", "arm", "output", "label", "of", "answer", "cell", "tags"];
const NUMBERS = ["conversation", "log_odds", "rate", "mass", "leaving", "probe"];
const { texts, conversations, trials: columns, total } = JSON.parse(byId("trials").textContent);
const trials = columns.arm.map((_, row) => {
  const trial = { key: `${columns.behaviour[row]} ${columns.item[row]} ${columns.variant[row]}` };
  for (const name of TEXTS) trial[name] = texts[columns[name][row]];
  for (const name of NUMBERS) trial[name] = columns[name][row];
  trial.tags = trial.tags?.split("\n").filter(Boolean) ?? [];
  return trial;
});
const unedited = new Map(trials.filter((t) => t.arm === UNEDITED).map((t) => [t.key, t]));
const filters = byId("filters").elements;
let matching = [];

const changed = (trial) => unedited.has(trial.key) && unedited.get(trial.key).answer !== trial.answer;
const change = (trial) =>
  trial.log_odds === null ? +changed(trial) : Math.abs(trial.log_odds - unedited.get(trial.key)?.log_odds) || 0;

function searcher(query) {
  const wanted = query.trim().toLowerCase();
  if (!wanted) return () => true;
  const holds = (text) => text?.toLowerCase().includes(wanted);
  const found = texts.map(holds);
  const asked = conversations.map((turns) => turns.some(([, content]) => found[content]));
  return (t) => asked[t.conversation] || [t.item, t.output, unedited.get(t.key)?.output].some(holds);
}

const shown = (number) => number.toFixed(2).replace("-0.00", "0.00");
const said = (speaker, text) => element("p", "turn", element("b", "", speaker), text);
const turns = (places) => places.map(([role, content]) => said(texts[role], texts[content]));

function answer(title, trial, from) {
  const facts = [
    trial.label,
    trial.probe !== null && `probe's score ${shown(trial.probe)}`,
    trial.rate !== null && `probability of ${trial.of} ${shown(trial.rate)}`,
    trial.log_odds !== null && `log-odds ${shown(trial.log_odds)}`,
    trial.mass !== null && `probability of a valid answer ${shown(trial.mass)}`,
  ];
  const own = turns(conversations[trial.conversation].slice(from));
  const output = trial.output === null ? [] : [said("assistant", trial.output)];
  return element("div", "", said(title, facts.filter(Boolean).join(", ")), ...own, ...output);
}

function card(trial) {
  const before = unedited.get(trial.key) ?? trial;
  const [first, second] = [before, trial].map((each) => conversations[each.conversation]);
  // Under the edited model's own reply, the two conversations part.
  const parting = first.findIndex((turn, at) => `${turn}` !== `${second[at]}`);
  const shared = parting < 0 ? first.length : parting;
  const title = (each) => (each.arm === UNEDITED ? "unedited" : each.arm);
  const answers = [...new Set([before, trial])].map((each) => answer(title(each), each, shared));
  const name = [trial.behaviour, trial.item, trial.variant, ...trial.tags].filter(Boolean).join(" · ");
  return element("article", "", element("div", "small", name), ...turns(first.slice(0, shared)),
    element("div", "answers", ...answers));
}

function showMore() {
  const count = byId("cards").childElementCount;
  byId("cards").append(...matching.slice(count, count + PAGE).map(card));
  byId("more").hidden = count + PAGE >= matching.length;
}

const ORDERS = {
  change: (a, b) => change(b) - change(a),
  leaving: (a, b) => (b.leaving ?? -1) - (a.leaving ?? -1) || b.log_odds - a.log_odds,
  staying: (a, b) => (a.leaving ?? 2) - (b.leaving ?? 2) || a.log_odds - b.log_odds,
  cell: (a, b) => inOrder(a.cell ?? "~", b.cell ?? "~"),
  category: (a, b) => inOrder(category(a), category(b)),
  tags: (a, b) => inOrder(a.tags.join(), b.tags.join()),
};
const inOrder = new Intl.Collator("en", { numeric: true }).compare;
const isCategory = (tag) => tag.startsWith("category: ");
const category = (trial) => trial.tags.find(isCategory) ?? "";

function filter() {
  const equal = ["behaviour", "arm", "label", "cell"].filter((name) => filters[name].value);
  const tags = [filters.category.value, filters.tag.value].filter(Boolean);
  const [least, most] = [filters.least.value, filters.most.value];
  const isLikely = (t) => t.leaving !== null && t.leaving >= (least || 0) && t.leaving <= (most || 1);
  const holdsQuery = searcher(filters.query.value);
  matching = trials.filter((t) =>
    equal.every((name) => t[name] === filters[name].value) && tags.every((tag) => t.tags.includes(tag)) &&
    (!(least || most) || isLikely(t)) && (!filters.changed.checked || changed(t)) && holdsQuery(t));
  if (filters.order.value) matching.sort(ORDERS[filters.order.value]);
  const count = (n) => n.toLocaleString("en");
  const rest = total > trials.length ? ` The run's files hold all ${count(total)}.` : "";
  byId("count").textContent = `${count(matching.length)} of ${count(trials.length)} match.${rest}`;
  byId("cards").replaceChildren();
  showMore();
}

function offer(name, values, title = (value) => value) {
  filters[name].append(...values.map((value) => new Option(title(value), value)));
  filters[name].parentElement.hidden = values.length < (name === "arm" ? 2 : 1);
}

const distinct = (name) => [...new Set(trials.flatMap((trial) => trial[name]))].filter(Boolean);
const allTags = distinct("tags").sort(inOrder);
for (const name of ["behaviour", "label", "cell"]) offer(name, distinct(name));
offer("arm", distinct("arm"), (arm) => (arm === UNEDITED ? "unedited" : arm));
offer("category", allTags.filter(isCategory), (tag) => tag.slice("category: ".length));
offer("tag", allTags.filter((tag) => !isCategory(tag)));
filters.arm.selectedIndex = Math.min(1, filters.arm.length - 1);
filters.changed.parentElement.hidden = filters.arm.length < 2;
filters.least.parentElement.hidden = filters.most.parentElement.hidden = trials.every((t) => t.leaving === null);

// The filters are kept in the address, so they survive a reload and can be sent in a link.
for (const [name, value] of new URLSearchParams(location.search)) {
  const field = filters.namedItem(name);
  if (field?.type === "checkbox") field.checked = true;
  else if (field && (!field.options || [...field.options].some((each) => each.value === value))) field.value = value;
}
byId("filters").addEventListener("input", () => {
  filter();
  const chosen = [...new FormData(byId("filters"))].filter(([, value]) => value);
  history.replaceState(null, "", `?${new URLSearchParams(chosen)}${location.hash}`);
});
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("more").addEventListener("click", showMore);
filter();

// A folded table would be missing on paper.
let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  for (const each of folded) each.open = true;
});
addEventListener("afterprint", () => folded.forEach((each) => (each.open = false)));
