// Put into every page under test, for the scripts that chromium.py runs there.

const PATIENCE_MS = 45_000;

const $ = (selector) => document.querySelector(selector);
const text = (selector) => texts(selector)[0] ?? "";
const texts = (selector) =>
  [...document.querySelectorAll(selector)].filter((it) => it.checkVisibility()).map((it) => it.innerText.trim());

// Looks after every change to the page, and at every frame for what is no change, such as scrolling.
function until(condition) {
  return new Promise((resolve, reject) => {
    const deadline = performance.now() + PATIENCE_MS;
    const observer = new MutationObserver(check);
    function check() {
      const isMet = condition();
      if (!isMet && performance.now() < deadline) return true;
      observer.disconnect();
      if (isMet) resolve(true);
      else reject(new Error(`the page still says:\n${document.body.innerText.slice(0, 3000)}`));
    }
    const everyFrame = () => check() && requestAnimationFrame(everyFrame);
    observer.observe(document, { subtree: true, childList: true, attributes: true, characterData: true });
    everyFrame();
  });
}

// Whether it lies within the window's width, with its top on the screen and nothing over it.
function isInView(selector) {
  const box = $(selector).getBoundingClientRect();
  const onTop = document.elementFromPoint(box.x + box.width / 2, box.y + Math.min(8, box.height / 2));
  return box.left >= 0 && box.right <= document.documentElement.clientWidth && $(selector).contains(onTop);
}

let aim = null;

async function aimAt(selector) {
  await until(() => $(selector)?.checkVisibility() && !$(selector).matches(":disabled"));
  $(selector).scrollIntoView({ block: "center" });
  const [box] = $(selector).getClientRects();
  aim = { selector, isHit: false };
  return [box.x + box.width / 2, box.y + box.height / 2];
}

function wasHit() {
  const { isHit } = aim;
  aim = null;
  return isHit;
}

// A refresh can move the target between the aim and the click. A click that misses does nothing.
function checkAim(event) {
  if (!aim || aim.isHit) return;
  aim.isHit = Boolean(event.target.closest(aim.selector));
  if (aim.isHit) return;
  event.preventDefault();
  event.stopPropagation();
}

async function choose(selector, value) {
  await until(() => $(selector)?.checkVisibility());
  $(selector).value = value;
  for (const kind of ["input", "change"]) $(selector).dispatchEvent(new Event(kind, { bubbles: true }));
}

addEventListener("click", checkAim, { capture: true });
