/* Putting the program's end of a new bridge in the place of its TCP socket. */
#pragma once

#include <stdbool.h>

/* Whether @fd is a TCP socket that is not connected or listening, and can be replaced. */
bool takeover_is_possible(int fd);

/*
 * Replace the TCP socket @fd and its copies, but not the copy @kept, which may be -1. Its flags,
 * options and epoll registrations carry over.
 */
void takeover(int fd, int program_end, int kept);
