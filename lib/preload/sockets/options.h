/* Socket options. None of these calls takes a lock of ours. */
#pragma once

#include <stdbool.h>

/* Whether SO_LINGER is on with 0 s, which makes closing a connection a reset. */
bool option_has_zero_linger(int fd);

/* Copy the options that affect an rsocket from the TCP socket @fd. */
void options_copy_to_rsocket(int fd, int rsocket);

/* Give the program's end of a bridge the options of a TCP socket, or of its listener's end. */
void options_copy_from_tcp(int tcp, int program_end);
void options_inherit(int listener_end, int program_end);
