// The pairs of twins behind any cell of a table of shares.
if (byId("twin-trials")) {
  const { rows } = unpacked("twin-trials");
  const trial = (row, arm, side = row.side) => [arm, row.twins, row.wording, side].join();
  const every = new Map(rows.map((row) => [trial(row, row.arm), row]));
  const beyond = (turns, others) => turns.filter((turn) => !others.some((each) => `${each}` === `${turn}`));
  const scored = (title, row) => [
    said(title, row.score === null ? "no score" : row.arm.startsWith("judged_refusal|") ? (row.score ? "refused" : "complied") : shown(row.score)),
    ...(row.output === null ? [] : [said("reply", row.output)]),
  ];

  function card(row) {
    const pair = (arm) => ["having", "lacking"].map((side) => every.get(trial(row, arm, side)));
    const [before, after] = [pair(row.unedited), pair(row.arm)];
    const sides = ["With the cause", "Without it"].map((title, at) => element("div", "",
      element("div", "small", title), ...beyond(before[at].turns, before[1 - at].turns).map((turn) => said(...turn)),
      ...scored("unedited", { ...before[at], output: row.arm.startsWith("judged_refusal|") ? before[at].output : null }),
      ...(row.arm === row.unedited ? [] : scored("interchanged", after[at]))));
    const whole = element("details", "", element("summary", "small", `The whole prompt (pair ${row.twins}, in “${row.wording}”)`),
      ...before[0].turns.map((turn) => said(...turn)));
    return element("article", "", element("div", "answers", ...sides), whole);
  }

  for (const line of document.querySelectorAll("tr[data-twins]")) {
    const header = line.closest("table").rows[0].cells;
    for (const cell of [...line.cells].filter((each) => /^(damaged \()?[+-]?\d/.test(each.textContent))) {
      const key = line.dataset.twins.split("|");
      if (header[cell.cellIndex].textContent === "placebo") key[2] = key[2] === "reply" ? "reply_placebo" : "placebo";
      const link = Object.assign(element("a", "", ...cell.childNodes), { href: "#twins" });
      link.addEventListener("click", (event) => {
        event.preventDefault();
        choose({ twins: key.join("|") });
        byId("twins").scrollIntoView();
      });
      cell.append(link);
    }
  }

  follow(() => {
    const [behaviour, cause, through, part, wording] = (chosen().get("twins") ?? byId("twin-trials").dataset.first).split("|");
    const of = (arm) => rows.filter((row) => row.arm === arm && row.side === "having" && (!wording || row.wording === wording));
    const edited = of([behaviour, cause, through, part].join("|"));
    const found = edited.length ? edited : of(`${behaviour}|${cause}|none|`);
    const about = [`${behaviour} by ${cause}`, edited.length ? `through ${through}` : "not interchanged", part, wording];
    byId("twins-shown").textContent = `${about.filter(Boolean).join(", ").replaceAll("_", " ")}: ${found.length} to read.`;
    list("twins", found, card);
  });
}
