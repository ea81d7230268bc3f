/* Keeps the page's data-live elements current, with one request for all of them. */
(function () {
  'use strict';

  const PAUSE_MS = 3000;
  // A deserted screen must not keep Neutron busy.
  const IDLE_MS = 10 * 60 * 1000;

  const notice = document.getElementById('flowtap-stale');
  const cells = Array.from(document.querySelectorAll('[data-live]'));
  if (!notice || !cells.length) {
    return;
  }
  const url = new URL(notice.dataset.url, location.href);
  new Set(cells.map(cell => cell.dataset.live.split(':')[0]))
    .forEach(id => url.searchParams.append('id', id));
  const shown = new Map();
  let lastUse = Date.now();

  async function refresh() {
    const contents = await (await flowtap.ask(url)).json();
    for (const cell of cells) {
      const html = contents[cell.dataset.live];
      // Only what has changed, so that text can be selected.
      if (html !== undefined && html !== shown.get(cell)) {
        cell.innerHTML = html;
        shown.set(cell, html);
      }
    }
  }

  async function turn() {
    if (!document.hidden) {
      const cause = Date.now() - lastUse < IDLE_MS
        ? await refresh().then(() => '', error => error.message)
        : notice.dataset.idle;
      notice.hidden = !cause;
      notice.querySelector('span').textContent = cause;
      cells.forEach(cell => cell.classList.toggle('flowtap-stale', Boolean(cause)));
    }
    setTimeout(turn, PAUSE_MS);
  }

  for (const event of ['pointermove', 'keydown', 'visibilitychange']) {
    document.addEventListener(event, () => { lastUse = Date.now(); });
  }
  turn();
})();
