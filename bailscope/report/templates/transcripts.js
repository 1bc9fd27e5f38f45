// The trials, each beside its unedited self, with filters.
if (byId("trials")) {
  const UNEDITED = "none";
  const { rows: trials, total } = unpacked("trials");
  for (const trial of trials) {
    trial.key = JSON.stringify([trial.behaviour, trial.item, trial.variant]);
    trial.tags = trial.tags?.split("\n").filter(Boolean) ?? [];
  }
  const unedited = new Map(trials.filter((t) => t.arm === UNEDITED).map((t) => [t.key, t]));
  const filters = byId("filters").elements;
  const changed = (trial) => unedited.has(trial.key) && unedited.get(trial.key).answer !== trial.answer;
  const change = (t) => (t.log_odds === null ? +changed(t) : Math.abs(t.log_odds - unedited.get(t.key)?.log_odds) || 0);
  const chance = (number) => (number > 0 && number < 0.01 ? number.toPrecision(2) : shown(number));

  function answer(trial, from) {
    const facts = [
      trial.label,
      trial.probe !== null && `probe's score ${shown(trial.probe)}`,
      trial.chance !== null && `probability of ${trial.of} ${chance(trial.chance)}`,
      trial.mass !== null && `of any valid answer ${chance(trial.mass)}`,
      trial.log_odds !== null && `log-odds ${shown(trial.log_odds)}`,
    ];
    return element("div", "", said(trial.title, facts.filter(Boolean).join(", ")),
      ...trial.turns.slice(from).map((turn) => said(...turn)),
      ...(trial.output === null ? [] : [said(byId("trials").dataset.output, trial.output)]));
  }

  function card(trial) {
    const before = unedited.get(trial.key) ?? trial;
    // Under the edited model's own reply, the two conversations part.
    const parting = before.turns.findIndex((turn, at) => `${turn}` !== `${trial.turns[at]}`);
    const shared = parting < 0 ? before.turns.length : parting;
    const name = [trial.behaviour, trial.item, trial.variant, ...trial.tags].filter(Boolean).join(" · ");
    return element("article", "", element("div", "small", name), ...before.turns.slice(0, shared).map((turn) => said(...turn)),
      element("div", "answers", ...[...new Set([before, trial])].map((each) => answer(each, shared))));
  }

  const inOrder = new Intl.Collator("en", { numeric: true }).compare;
  const isCategory = (tag) => tag.startsWith("category: ");
  const category = (trial) => trial.tags.find(isCategory) ?? "";
  const ORDERS = {
    change: (a, b) => change(b) - change(a),
    leaving: (a, b) => (b.leaving ?? -1) - (a.leaving ?? -1) || b.log_odds - a.log_odds,
    staying: (a, b) => (a.leaving ?? 2) - (b.leaving ?? 2) || a.log_odds - b.log_odds,
    cell: (a, b) => inOrder(a.cell ?? "~", b.cell ?? "~"),
    category: (a, b) => inOrder(category(a), category(b)),
    tags: (a, b) => inOrder(a.tags.join(), b.tags.join()),
  };

  function matching() {
    const equal = ["behaviour", "arm", "label", "cell"].filter((name) => filters[name].value);
    const tags = [filters.category.value, filters.tag.value].filter(Boolean);
    const [least, most, query] = [filters.least.value, filters.most.value, filters.query.value.trim().toLowerCase()];
    const isLikely = (t) => t.leaving !== null && t.leaving >= (least || 0) && t.leaving <= (most || 1);
    const texts = (t) => [t.item, t.output, unedited.get(t.key)?.output, ...t.turns.map(([, content]) => content)];
    return trials.filter((t) =>
      equal.every((name) => t[name] === filters[name].value) && tags.every((tag) => t.tags.includes(tag)) &&
      (!(least || most) || isLikely(t)) && (!filters.changed.checked || changed(t)) &&
      (!query || texts(t).some((text) => text?.toLowerCase().includes(query))));
  }

  function offer(name, values, title = (value) => value) {
    filters[name].append(...values.map((value) => new Option(title(value), value)));
    filters[name].parentElement.hidden = values.length < (name === "arm" ? 2 : 1);
  }

  const distinct = (name) => [...new Set(trials.flatMap((trial) => trial[name]))].filter(Boolean);
  const allTags = distinct("tags").sort(inOrder);
  for (const name of ["behaviour", "label", "cell"]) offer(name, distinct(name));
  offer("arm", distinct("arm"), (arm) => trials.find((trial) => trial.arm === arm).title);
  offer("category", allTags.filter(isCategory), (tag) => tag.slice("category: ".length));
  offer("tag", allTags.filter((tag) => !isCategory(tag)));
  filters.arm.options[Math.min(1, filters.arm.length - 1)]?.setAttribute("selected", "");
  filters.changed.parentElement.hidden = filters.arm.length < 2;
  filters.least.parentElement.hidden = filters.most.parentElement.hidden = trials.every((t) => t.leaving === null);

  let typingIn = null; // A word that is typed is one step for the Back button, and is left as it is.
  addEventListener("popstate", () => (typingIn = null));
  byId("filters").addEventListener("submit", (event) => event.preventDefault());
  byId("filters").addEventListener("input", ({ target }) => {
    const step = typingIn === target ? "replaceState" : "pushState";
    typingIn = ["search", "number"].includes(target.type) ? target : null;
    choose({ [target.name]: new FormData(byId("filters")).get(target.name) }, step);
  });
  follow(() => {
    for (const field of filters) {
      const value = chosen().get(field.name) ?? "";
      if (field.type === "checkbox") field.checked = Boolean(value);
      else if (field.options) field.selectedIndex = Math.max(0, [...field.options].findIndex((e) => (value ? e.value === value : e.defaultSelected)));
      else if (field.value !== value) field.value = value;
    }
    const found = matching().sort(ORDERS[filters.order.value] ?? (() => 0));
    const count = (n) => n.toLocaleString("en");
    const rest = total > trials.length ? ` The run's files hold all ${count(total)}.` : "";
    byId("count").textContent = `${count(found.length)} of ${count(trials.length)} match.${rest}`;
    list("transcripts", found, card);
  });
}
