// The view follows a growing chat only while the reader is at its end.

const root = document.documentElement;
let following = false;
let lastTop = 0;

export function isFollowing() {
  if (root.scrollHeight - root.scrollTop - root.clientHeight < 2) {
    if (root.scrollTop > lastTop) following = true;
  } else if (root.scrollTop < lastTop) {
    following = false;
  }
  lastTop = root.scrollTop;
  return following;
}

export function toEnd() {
  following = true;
  root.scrollTop = root.scrollHeight;
  lastTop = root.scrollTop;
}

export function toTop() {
  following = false;
  root.scrollTop = lastTop = 0;
}

export function follow(element) {
  addEventListener("scroll", isFollowing);
  new ResizeObserver(() => element.offsetHeight && isFollowing() && toEnd()).observe(element);
  element.addEventListener("click", ({ target }) => {
    if (target.closest("summary, .edit")) following = false; // what opens is there to be read
  });
}
