/* Puts a chosen file into the policy editor. The server decodes it, as the CLI would. */
(function () {
  'use strict';

  const input = document.getElementById('flowtap-file');
  const result = document.getElementById('flowtap-file-result');
  const fields = input.form.elements;

  async function textOf(file) {
    if (file.size > Number(input.dataset.mostBytes)) {
      throw new Error(input.dataset.tooLarge);
    }
    await flowtap.prepare(input.form);
    const body = new FormData();
    body.set('csrfmiddlewaretoken', fields.csrfmiddlewaretoken.value);
    body.set('file', file);
    const answer = await (await flowtap.ask(input.dataset.url, {method: 'POST', body})).json();
    if (answer.refusal) {
      throw new Error(answer.refusal);
    }
    return answer.text;
  }

  input.addEventListener('change', async () => {
    const [file] = input.files;
    if (!file) {
      return;
    }
    result.textContent = '';
    input.disabled = true;
    try {
      fields.text.value = await textOf(file);
      fields.name.value ||= file.name.replace(/\.[^.]*$/, '');
      fields.text.dispatchEvent(new Event('input', {bubbles: true}));
      result.className = 'text-success';
      result.textContent = `${file.name} ${input.dataset.loaded}`;
    } catch (error) {
      result.className = 'text-danger';
      result.textContent = `${file.name} ${input.dataset.refused} ${error.message}`;
    }
    // Or choosing the same file again, once it is corrected, would be no change.
    input.value = '';
    input.disabled = false;
  });
})();
