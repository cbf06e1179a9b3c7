// Where the reader is: the scroll and the focus. An update keeps both, and a return to a view restores them.

history.scrollRestoration = "manual";

const position = {view: null, left: new Map()};

// `change` puts the content of `view` on the screen.
function keepingPosition(view, change) {
  const focused = document.activeElement;
  const isUpdate = view === position.view;
  const isFirst = position.view === null;
  if (!isUpdate) position.left.set(position.view, {scroll: scrollY, link: focused.dataset.key});
  position.view = view;
  change();
  const hasLostFocus = !focused.isConnected;
  if (isUpdate) focusInPlace(hasLostFocus ? pageHeading() : focused);
  else arrive(position.left.get(view), hasLostFocus || (focused === document.body && !isFirst));
  if (!history.state) history.replaceState("visited", "");
}

// The reader returns by Back or Forward, or by a link such as "← Episodes" that goes away with its page.
function arrive(left, needsFocus) {
  const opened = document.querySelector("article[aria-current]");
  const isReturn = left && (history.state === "visited" || (needsFocus && !opened));
  scrollTo(0, isReturn ? left.scroll : 0);
  const link = isReturn && left.link && document.querySelector(`a[data-key="${CSS.escape(left.link)}"]`);
  if (link || opened || needsFocus) focusInPlace(link || opened || pageHeading());
  if (opened && !isReturn) opened.querySelector("header").scrollIntoView({block: "nearest"});
}

const pageHeading = () => document.querySelector("main h2");

function focusInPlace(element) {
  if (element !== document.activeElement) element?.focus({preventScroll: true});
}
