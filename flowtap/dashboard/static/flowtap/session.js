/* Asks Horizon in this page's project, and holds back a form whose input would be lost. */
window.flowtap = (function () {
  'use strict';

  const words = document.getElementById('flowtap-session').dataset;
  const CAUSES = {401: words.expired, 409: words.switched, 413: words.large};

  /* Rejects with an error whose message is for the user. */
  async function ask(url, options = {}) {
    const headers = {
      'X-Requested-With': 'XMLHttpRequest',
      'X-FlowTap-Project': words.project,
      ...options.headers
    };
    const answer = await fetch(url, {...options, headers}).catch(() => ({}));
    if (!answer.ok) {
      throw new Error(CAUSES[answer.status] || words.away);
    }
    return answer;
  }

  async function prepare(form) {
    const answer = await ask(form.getAttribute('action'), {headers: {'X-FlowTap-Ready': '1'}});
    form.elements.csrfmiddlewaretoken.value = (await answer.json()).token;
  }

  // Ahead of Horizon's own handler, which closes a dialog whatever the answer is.
  document.addEventListener('submit', async event => {
    const form = event.target;
    const notice = form.querySelector('.flowtap-unsent');
    if (!notice || form.dataset.state === 'ready') {
      return;
    }
    event.preventDefault();
    event.stopPropagation();
    if (form.dataset.state === 'asking') {
      return;
    }
    form.dataset.state = 'asking';
    try {
      await prepare(form);
      notice.hidden = true;
      form.dataset.state = 'ready';
      form.requestSubmit();
    } catch (error) {
      notice.textContent = `${words.unsent} ${error.message}`;
      notice.hidden = false;
      notice.scrollIntoView({block: 'nearest'});
    }
    delete form.dataset.state;
  }, true);

  return {ask, prepare};
})();
