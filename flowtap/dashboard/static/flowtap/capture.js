/* Runs the capture dialog: shows the progress, and hands the browser the file. */
(function () {
  'use strict';

  async function* messages(answer) {
    const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = '';
    for (let read = await reader.read(); !read.done; read = await reader.read()) {
      const lines = (rest + read.value).split('\n');
      rest = lines.pop();
      yield* lines.map(line => JSON.parse(line));
    }
  }

  /* Rejects if the capture does not end in order. What has come is in `file` by then. */
  async function receive(answer, file, box) {
    let last = {};
    try {
      for await (last of messages(answer)) {
        file.name ||= last.file;
        if (last.data) {
          file.pieces.push(Uint8Array.from(atob(last.data), each => each.charCodeAt(0)));
        }
        if (last.progress) {
          file.hasBegun = true;
          box.querySelector('.flowtap-progress').textContent = last.progress;
        }
      }
    } catch {
      last = {};
    }
    if (last.failure || !last.is_over) {
      throw new Error(last.failure || box.dataset.broken);
    }
  }

  function offer(file, link) {
    link.href = URL.createObjectURL(new Blob(file.pieces, {type: 'application/x-pcapng'}));
    link.download = link.textContent = file.name;
    link.click();
  }

  async function capture(form) {
    const box = form.querySelector('.flowtap-capture');
    const [progress, failure, stop, link] = box.children;
    const start = form.querySelector('[type=submit]');
    const file = {pieces: []};
    const running = new AbortController();
    let isWanted = true;

    URL.revokeObjectURL(link.href);
    form.querySelectorAll('.alert-danger, .has-error .help-block').forEach(old => old.remove());
    form.querySelectorAll('.has-error').forEach(old => old.classList.remove('has-error'));
    failure.textContent = link.textContent = '';
    progress.textContent = box.dataset.starting;
    box.hidden = stop.hidden = false;
    box.scrollIntoView({block: 'nearest'});
    start.disabled = true;
    stop.onclick = () => running.abort();
    // Whoever leaves wants no file, and its download would cancel their navigation.
    const abandon = () => {
      isWanted = false;
      running.abort();
    };
    $(form).closest('.modal').one('hide.bs.modal', abandon);
    window.addEventListener('beforeunload', abandon, {once: true});
    try {
      const request = {method: 'POST', body: new FormData(form), signal: running.signal};
      const answer = await flowtap.ask(form.getAttribute('action'), request);
      if (answer.headers.get('Content-Type').startsWith('text/html')) {
        const refusal = new DOMParser().parseFromString(await answer.text(), 'text/html');
        form.querySelector('.flowtap-fields').replaceWith(refusal.querySelector('.flowtap-fields'));
      } else {
        await receive(answer, file, box);
      }
    } catch (error) {
      failure.textContent = running.signal.aborted ? '' : error.message;
    }
    if (!file.hasBegun) {
      progress.textContent = '';
    } else if (isWanted) {
      offer(file, link);
    }
    stop.hidden = true;
    start.disabled = false;
  }

  // After session.js has let the form go, and ahead of Horizon, which expects a page.
  document.addEventListener('submit', event => {
    const form = event.target;
    if (form.id === 'flowtap-capture' && form.dataset.state === 'ready') {
      event.preventDefault();
      event.stopPropagation();
      capture(form);
    }
  }, true);
})();
