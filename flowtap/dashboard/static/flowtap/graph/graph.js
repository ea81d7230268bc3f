/* Search, highlighting, zoom and pan for the service graph, which the server draws. */
(function () {
  "use strict";

  const SMALLEST = 0.1;
  const LARGEST = 3;
  // A large graph opens at a size that can be read, and is scrolled.
  const READABLE = 0.7;
  const STEP = 1.25;

  const page = document.getElementById("flowtap-graph");
  const search = document.getElementById("flowtap-graph-search");
  const canvas = document.getElementById("flowtap-graph-canvas");
  const svg = canvas && canvas.querySelector("svg");
  const all = (selector) => Array.from(page.querySelectorAll(selector));
  const boxes = all("svg [data-service]");
  const arrows = all("svg [data-client]");
  const ends = (element) => [element.dataset.client, element.dataset.server];
  const touches = (keys) => (element) => ends(element).some((key) => keys.has(key));

  // What stands out while the pointer is on no service: {keys, arrows}, or null.
  let chosen = null;

  function around(keys) {
    return { keys: keys, arrows: arrows.filter(touches(keys)) };
  }

  function highlight(choice) {
    if (!svg) return;
    const lit = new Set(choice ? choice.arrows : []);
    const keys = choice ? choice.keys : new Set([page.dataset.focus]);
    const near = new Set([...keys, ...Array.from(lit).flatMap(ends)]);
    svg.classList.toggle("flowtap-picking", Boolean(choice));
    arrows.forEach((arrow) => arrow.classList.toggle("flowtap-picked", lit.has(arrow)));
    for (const box of boxes) {
      box.classList.toggle("flowtap-picked", near.has(box.dataset.service));
      box.classList.toggle("flowtap-match", keys.has(box.dataset.service));
    }
  }

  function choose(choice, button) {
    chosen = choice;
    all("[data-pick]").forEach((each) => each.setAttribute("aria-pressed", each === button));
    highlight(choice);
  }

  function reveal(element) {
    if (!element) return;
    const frame = canvas.getBoundingClientRect();
    const place = element.getBoundingClientRect();
    canvas.scrollBy(
      (place.left + place.right - frame.left - frame.right) / 2,
      (place.top + place.bottom - frame.top - frame.bottom) / 2
    );
  }

  /* Returns the rows of the services that match, one with the very name first. */
  function find() {
    const text = search.value.trim().toLowerCase();
    const rows = all("tr[data-service]");
    const isNamed = (row) => row.dataset.name.toLowerCase() === text;
    const found = rows
      .filter((row) => `${row.dataset.name}\n${row.dataset.members}`.toLowerCase().includes(text))
      .sort((one, other) => isNamed(other) - isNamed(one));
    const keys = new Set(found.map((row) => row.dataset.service));
    rows.forEach((row) => (row.hidden = !keys.has(row.dataset.service)));
    all("tr[data-client]").forEach((row) => (row.hidden = !touches(keys)(row)));
    const status = document.getElementById("flowtap-graph-found");
    status.textContent = text ? `${status.dataset.text} ${found.length}` : "";
    choose(text ? around(keys) : null);
    if (!text || !found.length) return [];
    reveal(boxes.find((box) => box.dataset.service === found[0].dataset.service));
    return found;
  }

  function setUpSearch() {
    search.addEventListener("input", find);
    search.addEventListener("keydown", function (event) {
      const [first] = event.key === "Enter" ? find() : [];
      if (first) first.querySelector("a").click();
    });
  }

  function setUpHighlights() {
    for (const box of boxes) {
      box.addEventListener("mouseenter", () => highlight(around(new Set([box.dataset.service]))));
      box.addEventListener("mouseleave", () => highlight(chosen));
    }
    for (const button of all("[data-pick]")) {
      button.addEventListener("click", function () {
        const wasPressed = button.getAttribute("aria-pressed") === "true";
        search.value = "";
        find();
        if (wasPressed) return;
        const isPicked = (element) => element.classList.contains(button.dataset.pick);
        const keys = new Set(boxes.filter(isPicked).map((box) => box.dataset.service));
        choose({ keys: keys, arrows: arrows.filter(isPicked) }, button);
        reveal([...boxes, ...arrows].find(isPicked));
      });
    }
    highlight(null);
  }

  function setUpZoom() {
    const { width, height } = svg.viewBox.baseVal;
    let scale = 1;

    /* The point under the pointer, or else in the middle, stays where it is. */
    function zoom(wanted, pointer) {
      const frame = canvas.getBoundingClientRect();
      const x = pointer ? pointer.clientX : (frame.left + frame.right) / 2;
      const y = pointer ? pointer.clientY : (frame.top + frame.bottom) / 2;
      const before = svg.getBoundingClientRect();
      scale = Math.min(Math.max(wanted, SMALLEST), LARGEST);
      svg.setAttribute("width", Math.floor(width * scale));
      svg.setAttribute("height", Math.floor(height * scale));
      const after = svg.getBoundingClientRect();
      canvas.scrollBy(
        after.left + ((x - before.left) * after.width) / before.width - x,
        after.top + ((y - before.top) * after.height) / before.height - y
      );
    }

    const tallest = () => parseFloat(getComputedStyle(canvas).maxHeight);
    const fitting = () => Math.min(canvas.offsetWidth / width, tallest() / height, 1.15);
    const actions = { in: () => scale * STEP, out: () => scale / STEP, fit: fitting };
    for (const button of all("[data-zoom]")) {
      button.addEventListener("click", () => zoom(actions[button.dataset.zoom]()));
    }
    // With Ctrl, which is also what a touchpad's pinch sends. The plain wheel scrolls.
    canvas.addEventListener("wheel", function (event) {
      if (!event.ctrlKey) return;
      event.preventDefault();
      zoom(scale * STEP ** -Math.max(-1, Math.min(1, event.deltaY / 50)), event);
    }, { passive: false });

    zoom(Math.max(fitting(), READABLE));
    canvas.scrollTo(0, (canvas.scrollHeight - canvas.clientHeight) / 2);
    reveal(svg.querySelector(".flowtap-match"));
  }

  function setUpDragging() {
    let travelled = 0;
    let last = null;
    canvas.addEventListener("dragstart", (event) => event.preventDefault());
    svg.addEventListener("mousedown", function (event) {
      travelled = 0;
      last = event.button === 0 ? event : null;
    });
    window.addEventListener("mouseup", () => (last = null));
    window.addEventListener("mousemove", function (event) {
      if (!last) return;
      const [x, y] = [last.clientX - event.clientX, last.clientY - event.clientY];
      canvas.scrollBy(x, y);
      travelled += Math.hypot(x, y);
      last = event;
    });
    // A drag that began on a service is no click on it.
    svg.addEventListener("click", (event) => travelled > 4 && event.preventDefault());
  }

  if (search) setUpSearch();
  if (svg) {
    setUpHighlights();
    setUpZoom();
    setUpDragging();
  }
})();
