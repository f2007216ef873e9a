// A set of sockets, stored in an array. A Set keeps reallocating its table when each connection adds and
// deletes one entry.
'use strict';

const INDEX = Symbol('index');

class SocketSet {
  /** The property that a set adds to each of its sockets. */
  static INDEX = INDEX;
  /** @type {any[]} */
  #sockets = [];
  size = 0;

  /** @param {any} socket */
  add(socket) {
    socket[INDEX] = this.size;
    this.#sockets[this.size++] = socket;
  }

  /** @param {any} socket */
  delete(socket) {
    if (this.#sockets[socket[INDEX]] !== socket) return;
    const last = this.#sockets[--this.size];
    last[INDEX] = socket[INDEX];
    this.#sockets[last[INDEX]] = last;
    this.#sockets[this.size] = null;
  }

  toArray() {
    return this.#sockets.slice(0, this.size);
  }
}

module.exports = SocketSet;
