/* Numbers a policy's lines, marks those with problems, and fetches its preview. */
(function () {
  'use strict';

  const area = document.querySelector('.flowtap-editor textarea');
  const gutter = document.querySelector('.flowtap-gutter');
  const result = document.getElementById('flowtap-result');
  const button = document.getElementById('flowtap-preview');
  const lineHeight = parseFloat(getComputedStyle(area).lineHeight);
  let marks = new Map();

  // Only the lines in view, as a policy may have a hundred thousand.
  function draw() {
    const first = Math.floor(area.scrollTop / lineHeight);
    const last = Math.min(
      area.value.split('\n').length, first + area.clientHeight / lineHeight + 1);
    const numbers = document.createElement('div');
    numbers.style.top = `${first * lineHeight - area.scrollTop}px`;
    for (let line = first + 1; line <= last; line++) {
      const number = numbers.appendChild(document.createElement('div'));
      number.textContent = line;
      Object.assign(number, marks.get(line));
    }
    gutter.replaceChildren(numbers);
  }

  function goTo(problem) {
    const line = Number(problem.dataset.line);
    const lines = area.value.split('\n');
    const start = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
    const caret = start + Number(problem.dataset.column) - 1;
    area.focus();
    area.setSelectionRange(caret, caret);
    area.scrollTop = (line - 4) * lineHeight;
  }

  function markProblems() {
    marks = new Map();
    // Errors last, as they hide a warning on their line.
    for (const className of ['flowtap-warning', 'flowtap-error']) {
      for (const problem of result.querySelectorAll(`.${className} [data-line]`)) {
        marks.set(Number(problem.dataset.line), {className, title: problem.innerText});
      }
    }
    const error = result.querySelector('.flowtap-error [data-line]');
    if (error) {
      goTo(error);
    }
    draw();
  }

  async function preview() {
    button.disabled = true;
    area.form.querySelector('.alert-danger')?.remove();
    result.className = '';
    result.textContent = button.dataset.working;
    try {
      await flowtap.prepare(area.form);
      const body = new FormData(area.form);
      body.set('preview', '1');
      const answer = await flowtap.ask(area.form.action, {method: 'POST', body});
      result.innerHTML = await answer.text();
    } catch (error) {
      result.textContent = `${button.dataset.failed} ${error.message}`;
    }
    button.disabled = false;
    result.firstElementChild?.scrollIntoView({block: 'center'});
    markProblems();
  }

  area.addEventListener('scroll', draw);
  area.addEventListener('input', draw);
  new ResizeObserver(draw).observe(area);
  if (!button) {
    return;
  }

  let unsaved = Boolean(area.form.querySelector('.alert-danger, .has-error'));
  area.form.addEventListener('input', () => {
    unsaved = true;
    result.className = 'flowtap-stale';
  });
  area.form.addEventListener('submit', () => { unsaved = false; });
  window.addEventListener('beforeunload', event => unsaved && event.preventDefault());
  result.addEventListener('click', event => {
    const problem = event.target.closest('button')?.closest('[data-line]');
    if (problem) {
      goTo(problem);
    }
  });
  button.addEventListener('click', preview);
  markProblems();
})();
