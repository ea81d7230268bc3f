/* Keeps the page's data-live elements current, with one request for all of them. */
(function () {
  'use strict';

  const PAUSE_MS = 3000;
  // Each request prolongs the login, which must still end on a deserted screen.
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
    const answer = await fetch(url, {headers: {'X-Requested-With': 'XMLHttpRequest'}});
    if (answer.status === 401) {
      location.reload();
    }
    const contents = await answer.json();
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
      const inUse = Date.now() - lastUse < IDLE_MS;
      const current = inUse && await refresh().then(() => true, () => false);
      notice.hidden = current;
      cells.forEach(cell => cell.classList.toggle('flowtap-stale', !current));
    }
    setTimeout(turn, PAUSE_MS);
  }

  for (const event of ['pointermove', 'keydown', 'visibilitychange']) {
    document.addEventListener(event, () => { lastUse = Date.now(); });
  }
  turn();
})();
