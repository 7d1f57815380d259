// Shows the page that the address names, or asks for the token.
//
// A page is a function of a route and an AbortSignal. It returns its `node`, and a `go` that takes
// another route to the same topic or group. Each page builds its own nodes and stops at its signal,
// so a late reply has nowhere to appear.

import { forgetToken, hasToken, setToken } from "./api.js";
import { byId, element, link, patch } from "./dom.js";
import { groupPage } from "./group.js";
import { enter, holdScroll } from "./history.js";
import { keyPage } from "./key.js";
import { overviewPage } from "./overview.js";
import { topicPage } from "./topic.js";
import { currentRoute, groupUrl, homeUrl, topicUrl } from "./urls.js";

let current;

function deadEnd(reason) {
  const home = element("p", link(homeUrl(), "See all topics and groups"));
  return { node: element("div#dead-end.card.welcome", element("h1", reason), home) };
}

function open(route, signal) {
  if (!route) return deadEnd("There is no such page");
  // A browser would resolve these away, and so ask about something else.
  if ([route.topic, route.group].some((name) => name === "." || name === "..")) {
    return deadEnd("A browser cannot ask for a name that is only dots");
  }
  if (route.isKey) return keyPage(route, signal);
  return (route.group ? groupPage : route.topic ? topicPage : overviewPage)(route, signal);
}

function close() {
  current?.stop.abort();
  current = undefined;
  byId("page").replaceChildren();
}

function showPage(route, place) {
  const { topic, group } = route ?? {};
  close();
  const stop = new AbortController();
  current = { place, stop, page: open(route, stop.signal) };
  document.title = [group, topic, "partix"].filter(Boolean).join(" · ");
  patch(byId("trail"), topic && link(topicUrl(topic), topic), group && link(groupUrl(route), group));
  byId("sign-in").hidden = true;
  byId("sign-out").hidden = !hasToken();
  byId("page").append(current.page.node);
  byId("page").focus({ preventScroll: true });
  scrollTo(0, 0);
}

function showRoute() {
  const route = currentRoute();
  const place = JSON.stringify(route && [route.topic, route.group, route.isKey && [route.key, route.key_base64]]);
  const isSamePage = place === current?.place;
  const leftAt = enter(isSamePage);
  if (isSamePage) current.page.go?.(route);
  else showPage(route, place);
  if (leftAt !== null) holdScroll(leftAt);
}

function askForToken() {
  close();
  byId("question")?.close();
  byId("sign-out").hidden = true;
  byId("sign-in").hidden = false;
  byId("wrong-token").hidden = !hasToken();
  byId("token").select();
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  setToken(byId("token").value.trim());
  byId("token").value = "";
  showRoute();
};

// A new document has nothing of what was read with the token.
byId("sign-out").onclick = () => {
  forgetToken();
  location.reload();
};

addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.closest("input, textarea, select, dialog")) return;
  event.preventDefault();
  search.select();
});
addEventListener("signedout", askForToken);
addEventListener("hashchange", showRoute);
showRoute();
