// Keeps the page up to date. All markup comes from the server, and nothing moves while the reader is at work on it.

const POLL_MS = 1000;
const REREAD_MS = 30_000; // files and clocks change with no entry
const SETTLE_MS = 1500; // as in frame.css;

const main = document.querySelector("main");
const light = document.getElementById("live");
const catchUp = document.getElementById("catch-up");
let pulse = document.body.dataset.pulse;
let served = [...main.children].map((part) => part.outerHTML);
let readAt = Date.now();
let isTouched = false;
let isSending = false;
let settling;

async function read(address) {
  const answer = await fetch(address);
  if (!answer.ok) throw new Error(answer.status === 401 ? "Not connected" : "Out of date");
  return answer.text();
}

function fields(within) {
  return [...within.querySelectorAll("input:not([type=hidden]), textarea, select")];
}

function isEdited(field) {
  return field.options ? !field.selectedOptions[0]?.defaultSelected : field.value !== field.defaultValue;
}

function isInUse() {
  const typing = isTouched && document.activeElement.matches("input, select, textarea");
  const pointing = main.querySelector(":is(.card, .decide, .list > li, .entries > li, tbody tr):hover");
  return fields(main).some(isEdited) || typing || pointing !== null || !getSelection().isCollapsed;
}

function decisions() {
  const place = (form) => [form.outerHTML, Math.round(form.getBoundingClientRect().top)];
  return JSON.stringify([...main.querySelectorAll("form.decide")].map(place));
}

// A click that was meant for one request must not land on another that has just taken its place.
function settle() {
  main.classList.add("settling");
  for (const each of main.getAnimations({ subtree: true })) each.currentTime = 0;
  clearTimeout(settling);
  settling = setTimeout(() => main.classList.remove("settling"), SETTLE_MS);
}

function replace(old, fresh) {
  const pairs = (selector) => [...old.querySelectorAll(selector)].map((each, at) => [each, fresh.querySelectorAll(selector)[at]]);
  const focused = old.contains(document.activeElement) && twinOf(document.activeElement, fresh);
  const scrolled = pairs(".scroll").map(([was, now]) => [now, was.scrollLeft]);
  if (old.open) fresh.open = true;
  for (const each of old.querySelectorAll("details[open] > summary")) twinOf(each, fresh)?.parentElement.toggleAttribute("open", true);
  for (const field of fields(old).filter(isEdited)) {
    const twin = twinOf(field, fresh);
    if (twin) twin.value = field.value;
  }
  old.replaceWith(fresh);
  for (const [now, left] of scrolled) now?.scrollTo(left, 0);
  if (focused) focused.focus({ preventScroll: true });
}

// A twin must be in the same form, so that neither Enter nor what was typed goes to another request.
function twinOf(element, fresh) {
  const hidden = (form) => [...(form?.querySelectorAll("[type=hidden]") ?? [])].map((each) => each.value);
  const own = (each) => [each.getAttribute("href"), each.name, each.matches("button, summary") && each.textContent];
  const mark = (each) => [own(each), each.closest("form")?.action, hidden(each.closest("form"))].join();
  const alike = (within) => [...within.querySelectorAll(element.tagName)].filter((each) => mark(each) === mark(element));
  return alike(fresh)[alike(element.closest("main > *")).indexOf(element)];
}

async function refresh({ evenInUse = false } = {}) {
  const page = new DOMParser().parseFromString(await read(location.href), "text/html");
  const parts = [...page.querySelector("main").children];
  const marks = parts.map((part) => part.outerHTML);
  document.title = page.title;
  const [nav, freshNav] = [document, page].map((each) => each.querySelector(".side nav"));
  if (nav.innerHTML !== freshNav.innerHTML) nav.replaceChildren(...freshNav.childNodes);
  pulse = page.body.dataset.pulse;
  readAt = Date.now();
  catchUp.hidden = evenInUse || !isInUse() || marks.join() === served.join();
  if (!catchUp.hidden) return;

  const before = decisions();
  const shown = [...main.children];
  parts.forEach((part, at) => {
    if (!shown[at]) main.append(part);
    else if (marks[at] !== served[at]) replace(shown[at], part);
  });
  for (const part of shown.slice(parts.length)) part.remove();
  served = marks;
  if (decisions() !== before) settle();
}

function show(state) {
  if (light.textContent !== state) light.textContent = light.dataset.state = state;
}

function fail(error) {
  show(error instanceof TypeError ? "Not connected" : error.message);
}

async function follow() {
  const began = Date.now();
  try {
    if (!document.hidden && !isSending) {
      const isOwed = Date.now() - readAt > REREAD_MS || (!catchUp.hidden && !isInUse());
      if ((await read(document.body.dataset.pulseUrl)) !== pulse || isOwed) await refresh();
      show("Live");
    }
  } catch (error) {
    fail(error);
  }
  // A page that is slow to make must not keep the machine from the agent.
  setTimeout(follow, Math.min(Math.max(POLL_MS, 3 * (Date.now() - began)), REREAD_MS));
}

main.addEventListener("input", () => (isTouched = true));
main.addEventListener("submit", (event) => {
  if (!event.target.matches(".decide")) return;
  if (isSending || main.classList.contains("settling")) event.preventDefault();
  else isSending = true;
});
addEventListener("pageshow", () => (isSending = false));
if (main.classList.contains("settling")) settle();
catchUp.addEventListener("click", () => refresh({ evenInUse: true }).catch(fail));
const here = document.querySelector(".side [aria-current]");
here?.closest("nav").scrollTo(here.offsetLeft - (innerWidth - here.offsetWidth) / 2, 0);
if (pulse) follow();
