// The dead letters that the user has ticked, on any page.
//
// A letter gets a new id when someone passes over it, so it is known by what a move keeps.

const identity = (letter) =>
  JSON.stringify([letter.origin, letter.timestamp, letter.timer, letter.key, letter.key_base64]);

export class LetterChoice {
  #letters = new Map();
  // The log that their ids count in.
  #log;
  // How many were ticked and have gone since. While any have, "none ticked" does not mean "all shown".
  lost = 0;

  get letters() {
    return [...this.#letters.values()];
  }

  get isMade() {
    return this.#letters.size > 0 || this.lost > 0;
  }

  has(letter) {
    return this.#letters.has(identity(letter));
  }

  // Those of the `chosen` that are not among the `shown`.
  beyond(shown, chosen = this.letters) {
    const here = new Set(shown.map(identity));
    return chosen.filter((it) => !here.has(identity(it)));
  }

  set(letter, isChosen) {
    if (isChosen) this.#letters.set(identity(letter), letter);
    else this.#letters.delete(identity(letter));
    this.lost = 0;
  }

  // Takes the new ids of those that are on this page of the list.
  follow({ log, dead_letters: letters }) {
    if (log && log !== this.#log) this.lose(this.letters);
    this.#log = log ?? this.#log;
    for (const letter of letters) if (this.has(letter)) this.#letters.set(identity(letter), letter);
  }

  lose(letters) {
    this.lost += letters.filter((it) => this.#letters.delete(identity(it))).length;
  }

  clear() {
    this.#letters.clear();
    this.lost = 0;
  }
}
