// What the browsers of a page share. Text enters the page only as text nodes.
const byId = (id) => document.getElementById(id);
const element = (tag, className, ...children) => {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
};
const said = (speaker, text) => element("p", "turn", element("b", "", speaker), text);
const shown = (number) => number.toFixed(2).replace("-0.00", "0.00");

// The rows of a table that Python packed by column.
function unpacked(id) {
  const { texts, conversations, trials, are_texts, total } = JSON.parse(byId(id).textContent);
  const turns = conversations.map((each) => each.map((turn) => turn.map((at) => texts[at])));
  const rows = trials.conversation.map((at) => ({ turns: turns[at] }));
  for (const [name, column] of Object.entries(trials))
    column.forEach((value, at) => (rows[at][name] = are_texts.includes(name) ? texts[value] : value));
  return { rows, total };
}

function list(section, things, card) {
  const [cards, more] = [".cards", "button"].map((each) => byId(section).querySelector(each));
  more.onclick = () => {
    cards.append(...things.slice(cards.childElementCount, cards.childElementCount + 10).map(card));
    more.hidden = cards.childElementCount >= things.length;
  };
  cards.replaceChildren();
  more.onclick();
}

// What is chosen is kept in the address, so it survives a reload, and Back undoes it.
const chosen = () => new URLSearchParams(location.search);
const followers = [];
const follow = (draw) => followers.push(draw) && draw();
let drawn = location.search;
function redraw() {
  if (drawn !== (drawn = location.search)) followers.forEach((draw) => draw());
}
function choose(changes, step = "pushState") {
  const kept = Object.entries({ ...Object.fromEntries(chosen()), ...changes });
  history[step](null, "", `?${new URLSearchParams(kept.filter(([, value]) => value))}${location.hash}`);
  redraw();
}
addEventListener("popstate", redraw);

for (const section of document.querySelectorAll("section[data-name]")) {
  const link = element("a", "", section.dataset.name);
  document.querySelector("nav").append(Object.assign(link, { href: `#${section.id}` }));
}

// A folded table would be missing on paper.
let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  for (const each of folded) each.open = true;
});
addEventListener("afterprint", () => folded.forEach((each) => (each.open = false)));
