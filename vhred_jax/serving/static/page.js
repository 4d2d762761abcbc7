// A client of /v1/chat/completions like any other. Text enters the page only through textContent.

const LETTERS = ["A", "B", "C", "D", "E"];
const MOST_BUTTONS = 8; // a label with more values gets a menu
const byId = (id) => document.getElementById(id);

let model; // as /v1/models describes it
let messages = []; // up to the user's last
let chosen = null; // the reply to that
let draw = null; // the replies on offer, with their request
// These count requests, so that a late answer is dropped.
let draws = 0;
let blends = 0;

const letters = () => LETTERS.slice(0, model.max_n);

async function call(path, body) {
  const key = byId("key").value;
  const response = await fetch(`v1/${path}`, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
    body: body && JSON.stringify(body),
  });
  byId("unlock").hidden = response.status !== 401;
  if (response.status === 401) throw new Error(key ? "That is not this server's key." : "Enter this server's key.");
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(), answer.error);
  return answer;
}

async function complete(request) {
  const { choices } = await call("chat/completions", request);
  return choices.map(({ message, z, labels }) => ({ text: message.content, z, labels }));
}

function showingErrors(action) {
  return async (event) => {
    event?.preventDefault();
    byId("error").hidden = true;
    try {
      await action();
    } catch (error) {
      byId("error").textContent = error instanceof TypeError ? "The server cannot be reached." : error.message;
      byId("error").hidden = false;
    }
  };
}

function currentRequest(turns) {
  const background = byId("background").value.trim();
  const labels = [...byId("labels").querySelectorAll("select, input:checked")];
  return {
    messages: [...(background ? [{ role: "system", content: background }] : []), ...messages.slice(-turns)],
    seed: Math.floor(Math.random() * 2 ** 32),
    temperature: byId("temperature").valueAsNumber,
    labels: Object.fromEntries(labels.map(({ name, value }) => [name, value])),
    ...(model.latent_size && { latent_temperature: byId("latent-temperature").valueAsNumber, return_z: true }),
  };
}

// Every z is decoded with the same seed, so that the words' own randomness is no part of the difference.
async function replyUnder(request, z, labels) {
  return (await complete({ ...request, z, labels }))[0];
}

// A talk that has grown past the server's limits loses its oldest turns.
async function fetchReplies(turns) {
  const request = currentRequest(turns);
  try {
    const drawn = await complete({ ...request, n: letters().length });
    if (!model.latent_size) return { request, replies: drawn };
    return { request, replies: await Promise.all(drawn.map(({ z, labels }) => replyUnder(request, z, labels))) };
  } catch (error) {
    if (error.code !== "context_length_exceeded" || turns === 1) throw error;
    return fetchReplies(Math.ceil(turns / 2));
  }
}

async function drawReplies() {
  if (!messages.length) return;
  const number = ++draws;
  const fetched = await fetchReplies(Math.min(messages.length, model.max_messages - 1));
  if (number !== draws) return;
  draw = fetched;
  showReplies();
  choose(draw.replies[0]);
  await blend();
}

async function blend() {
  if (!model.latent_size || !draw) return;
  const [from, to] = ["from", "to"].map((id) => draw.replies[byId(id).selectedIndex]);
  const [own, number, share] = [draw, ++blends, byId("share").valueAsNumber];
  const z = from.z.map((value, i) => (1 - share) * value + share * to.z[i]);
  const reply = await replyUnder(own.request, z, (share <= 0.5 ? from : to).labels);
  if (own === draw && number === blends) byId("blend").replaceChildren(replyButton(reply, "↔"));
}

async function send() {
  const [before, text] = [{ messages, chosen, draw }, byId("message").value];
  const reply = chosen ? [{ role: "assistant", content: chosen.text }] : [];
  setConversation({ messages: [...messages, ...reply, { role: "user", content: text }] });
  byId("message").value = "";
  byId("send").disabled = true;
  try {
    await drawReplies();
  } catch (error) {
    setConversation(before);
    byId("message").value = text;
    throw error;
  } finally {
    byId("send").disabled = false;
  }
}

function setConversation(state) {
  draws++;
  ({ messages = [], chosen = null, draw = null } = state);
  showReplies();
  choose(chosen);
}

function choose(reply) {
  chosen = reply;
  for (const button of document.querySelectorAll(".reply")) button.ariaPressed = button.reply === reply;
  const turns = [...messages, ...(reply ? [{ role: "assistant", content: reply.text }] : [])];
  byId("turns").replaceChildren(
    ...turns.map(({ role, content }) => element("li", { className: role, textContent: content, dir: "auto" })),
  );
  byId("turns").scrollTop = byId("turns").scrollHeight;
}

function showReplies() {
  const replies = draw?.replies ?? [];
  byId("replies").replaceChildren(...replies.map((reply, i) => element("li", {}, replyButton(reply, LETTERS[i]))));
  byId("blend").replaceChildren();
  byId("between").hidden = byId("redraw").disabled = !replies.length;
}

function replyButton(reply, letter) {
  const button = byId("reply").content.firstElementChild.cloneNode(true);
  button.querySelector(".letter").textContent = letter;
  button.querySelector(".text").textContent = reply.text;
  button.querySelector(".labels").textContent = Object.values(reply.labels ?? {}).filter(Boolean).join(" · ");
  if (reply.z) paint(button.querySelector("canvas"), reply.z, draw.replies);
  return Object.assign(button, { reply, onclick: () => choose(reply) });
}

// A cell for each dimension: blue below the mean of the replies on offer, and orange above.
function paint(canvas, z, replies) {
  const mean = z.map((_, i) => replies.reduce((sum, reply) => sum + reply.z[i], 0) / replies.length);
  const furthest = Math.max(1e-3, ...replies.flatMap((reply) => reply.z.map((value, i) => Math.abs(value - mean[i]))));
  canvas.width = z.length;
  const context = canvas.getContext("2d");
  z.forEach((value, i) => {
    context.fillStyle = value < mean[i] ? "#2f5fd0" : "#e07b12";
    context.globalAlpha = Math.min(1, 0.08 + (1.5 * Math.abs(value - mean[i])) / furthest);
    context.fillRect(i, 0, 1, 1);
  });
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function labelSetting([name, values]) {
  const preset = model.default_labels[name] ?? "";
  const choices = [["predicted", ""], ...values.map((value) => [value, value])];
  const button = ([text, value]) =>
    element("label", {}, element("input", { type: "radio", name, value, checked: value === preset }), text);
  const option = ([text, value]) => new Option(text, value, false, value === preset);
  const controls =
    values.length <= MOST_BUTTONS
      ? choices.map(button)
      : [element("select", { name, ariaLabel: name }, ...choices.map(option))];
  return element("div", { className: "label", role: "group", ariaLabel: name }, element("span", {}, name), ...controls);
}

function setUpSlider(id, value) {
  const slider = byId(id);
  slider.value = value;
  slider.oninput = () => (slider.parentElement.querySelector("output").textContent = slider.value);
  slider.oninput();
}

async function start() {
  [model] = (await call("models")).data;
  document.title = byId("name").textContent = model.id;
  const latent = model.latent_size ? `, with ${model.latent_size} dimensions of z` : "";
  byId("about").textContent = model.architecture.toUpperCase() + latent;
  document.body.classList.toggle("no-latent", !model.latent_size);
  byId("temperature-setting").hidden = model.method !== "sample";
  byId("background-setting").hidden = !model.reads_background;
  byId("labels").replaceChildren(...Object.entries(model.labels).map(labelSetting));
  for (const id of ["from", "to"]) byId(id).replaceChildren(...letters().map((letter) => new Option(letter)));
  byId("to").selectedIndex = Math.min(1, letters().length - 1);
  setUpSlider("temperature", model.temperature);
  setUpSlider("latent-temperature", model.latent_temperature);
  document.querySelector("main").hidden = false;
  byId("message").focus();
}

byId("unlock").onsubmit = showingErrors(() => (model ? call("models") : start()));
byId("composer").onsubmit = showingErrors(send);
byId("redraw").onclick = byId("labels").onchange = byId("settings").onchange = showingErrors(drawReplies);
byId("between").oninput = showingErrors(blend);
byId("reset").onclick = showingErrors(() => setConversation({}));
showingErrors(start)();
