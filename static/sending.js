// When a request fails, the page stays as it is, with all that was typed in it, and a notice says what to do.
{
  const notice = document.getElementById("request-problem");
  const SIGNED_OUT = 401;
  const CAUSES = {
    0: "The server cannot be reached, or did not answer in time.",
    [SIGNED_OUT]: "You are signed out.",
    404: "This has been renamed or deleted, or you are no longer in its team.",
    413: "It is more than the server accepts at once.",
  };
  let hasTyped = false;
  let isAboutSaving = false;

  const parse = (html) => new DOMParser().parseFromString(html, "text/html");
  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const signInAddress = (next) => `${notice.dataset.signIn}?next=${encodeURIComponent(next).replaceAll("%2F", "/")}`;

  function causeOf(status, page) {
    const told = page?.querySelector("[data-cause]")?.textContent;
    return CAUSES[status] ?? told ?? `The server failed with error ${status}. Try again in a moment.`;
  }

  function tell(status, ...sentences) {
    const link = (textContent, href) => element("a", { textContent, href, target: "_blank", className: "btn" });
    notice.replaceChildren(element("span", { textContent: sentences.filter(Boolean).join(" ") }));
    if (status === SIGNED_OUT) notice.append(link("Sign in in a new tab", signInAddress("/")));
    if (status === 404) notice.append(link("Look in a new tab", document.querySelector(".crumbs a:last-of-type")?.href ?? "/"));
    notice.append(element("button", { textContent: "Dismiss", className: "btn", onclick: dismiss }));
    notice.hidden = false;
  }

  function dismiss() {
    notice.hidden = true;
    isAboutSaving = false;
  }

  function tellUnsaved(status, page, ...more) {
    isAboutSaving = true;
    // With no answer, or a broken one, the change may have been made all the same.
    const outcome = status >= 400 && status < 500 ? "Not saved." : "This may not have been saved.";
    tell(status, outcome, causeOf(status, page), "What you typed is still here.", status === SIGNED_OUT && "Sign in, then send it again.", ...more);
  }

  // From scripts that send their own forms.
  document.addEventListener("form:failed", ({ detail: { status, page, more } }) => tellUnsaved(status, page, more));
  document.addEventListener("input", () => (hasTyped = true));

  // Signing in changes the CSRF token, so the one that the page came with may be stale.

  const TOKEN_FIELD = "csrfmiddlewaretoken";
  const currentToken = () => document.cookie.match(/(?:^|; )csrftoken=(\w+)/)?.[1];

  function renewToken(fields) {
    if (fields.has(TOKEN_FIELD) && currentToken()) fields.set(TOKEN_FIELD, currentToken());
  }

  document.addEventListener("formdata", ({ formData }) => renewToken(formData));
  document.addEventListener("htmx:configRequest", ({ detail }) => {
    renewToken(detail.formData);
    if (currentToken()) detail.headers["X-CSRFToken"] = currentToken();
  });

  // Requests that redraw a part of the page. What they say never hides that a form was not saved.

  for (const failure of ["htmx:responseError", "htmx:sendError", "htmx:timeout"]) {
    document.addEventListener(failure, ({ detail: { xhr, requestConfig } }) => {
      if (isAboutSaving) return;
      const hasText = hasTyped || requestConfig.verb !== "get";
      if (xhr.status === SIGNED_OUT && !hasText) return location.assign(signInAddress(location.pathname + location.search));
      const effect = hasText ? "What you typed is still here." : "This page may be out of date.";
      tell(xhr.status, causeOf(xhr.status, parse(xhr.responseText)), effect);
    });
  }
  document.addEventListener("htmx:afterRequest", ({ detail }) => detail.successful && !isAboutSaving && dismiss());

  // Forms. Those that are only a button have nothing to lose, and password managers must see a sign-in.

  const holdsText = (form) =>
    [...form.elements].some((control) => control.matches("textarea, select, input:not([type=hidden])")) &&
    !form.matches(".plain form:has([type=password])");

  function bodyOf(form, button) {
    const fields = new FormData(form, button);
    if (form.enctype === "multipart/form-data") return fields;
    return new URLSearchParams([...fields].map(([name, value]) => [name, value.replace(/\r?\n/g, "\r\n")]));
  }

  function goTo(address) {
    const isHere = address.hash && address.href.split("#")[0] === location.href.split("#")[0];
    location.assign(address);
    if (isHere) location.reload();
  }

  // Such as the form again with its refusals, or a new key.
  function show(page, address) {
    if (address !== location.href.split("#")[0]) {
      history.pushState(null, "", address);
      addEventListener("popstate", () => location.reload());
    }
    const sheets = new Set([...document.styleSheets].map((sheet) => sheet.href));
    document.head.append(...[...page.querySelectorAll("link[rel=stylesheet]")].filter((link) => !sheets.has(link.href)));
    // Scripts that were only parsed do not run. Those in the body set up its elements, so they run again.
    const loaded = new Set([...document.scripts].map(({ src }) => src));
    const scripts = [...page.scripts].filter(({ src, parentNode }) => src && (parentNode !== page.head || !loaded.has(src)));
    const secrets = [...document.querySelectorAll("input[type=password]")];
    document.title = page.title;
    page.getElementById(notice.id).remove();
    document.body.replaceChildren(...page.body.children, notice);
    htmx.process(document.body);
    for (const name of ["htmx:afterSwap", "page:replaced"]) document.dispatchEvent(new Event(name));
    document.body.append(...scripts.map(({ src }) => element("script", { src, async: false })));
    scrollTo(0, 0);
    // The server never sends a secret back, so it is carried over, unless it is the thing to type again.
    for (const { id, value } of secrets) {
      const field = document.getElementById(id);
      if (field?.form.querySelector("[role=alert]") && !field.ariaInvalid) field.value = value;
    }
    const refusal = document.querySelector("form [role=alert]");
    refusal?.setAttribute("tabindex", "-1");
    refusal?.focus();
  }

  // The answer replaces the form, so nothing can be typed into it meanwhile.
  function setBusy(form, isBusy) {
    form.ariaBusy = isBusy ? "true" : null;
    form.inert = isBusy;
  }

  async function send(form, button) {
    const address = new URL(button?.getAttribute("formaction") ?? form.getAttribute("action") ?? "", location);
    const request = { method: "POST", body: bodyOf(form, button), headers: { "X-Autopop-Form": "1" } };
    const focused = document.activeElement;
    let response, page;
    dismiss();
    setBusy(form, true);
    try {
      response = await fetch(address, request);
      page = parse(await response.text());
    } catch {
      response = Response.error();
    }
    const { status, headers, ok, url } = response;
    if (headers.has("Location")) return goTo(new URL(headers.get("Location"), address));
    setBusy(form, false);
    if (page?.getElementById(notice.id) && ok) return show(page, url);
    focused.focus();
    tellUnsaved(status, page);
  }

  // On the window, so that scripts that send their own forms come first.
  addEventListener("submit", (event) => {
    const { target: form, submitter } = event;
    const method = submitter?.getAttribute("formmethod") ?? form.getAttribute("method");
    if (event.defaultPrevented || method !== "post" || !holdsText(form)) return;
    event.preventDefault();
    if (!form.ariaBusy) send(form, submitter);
  });

  // Back can bring a sent form to life again.
  addEventListener("pageshow", () => document.querySelectorAll("form[aria-busy]").forEach((form) => setBusy(form, false)));
}
