/* Takes over the sockets that a crashed primary opened after its last commit. */
#pragma once

/* Takes ownership of `fd`, and returns true, if it is a listening socket of a listener, or a connection to
 * one that no worker has received. */
bool dispatch_adopt_fd(int fd);
