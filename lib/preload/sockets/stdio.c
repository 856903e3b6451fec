/*
 * Reading by stdio. libc reads a stream's descriptor by a call that cannot be replaced, and would
 * take a broken connection for the end of the file. So each call that may have met that end, or
 * asks about it, checks whether it was an error.
 */
#include <errno.h>
#include <stdio.h>

#include "preload/replace.h"
#include "preload/sockets/errors.h"

/* The flags are part of glibc's ABI, since its ferror_unlocked() is a macro that tests them. */
static void correct_end_of_file(FILE *stream)
{
	int error, saved_errno = errno;

	if (!(stream->_flags & _IO_EOF_SEEN))
		return;
	error = errors_after_read(fileno_unlocked(stream), 0);
	if (error) {
		flockfile(stream);
		stream->_flags = (stream->_flags & ~_IO_EOF_SEEN) | _IO_ERR_SEEN;
		funlockfile(stream);
	}
	errno = error ? error : saved_errno;
}

#define READ(type, name, parameters, arguments)                                                    \
	REPLACE(type, name, UNWRAP parameters)                                                     \
	{                                                                                          \
		type result = NEXT(name)(UNWRAP arguments);                                        \
                                                                                                   \
		correct_end_of_file(stream);                                                       \
		return result;                                                                     \
	}

/* These serve the callers of the other reading calls, such as fscanf(). */
#define ASK(name)                                                                                  \
	REPLACE(int, name, FILE *stream)                                                           \
	{                                                                                          \
		correct_end_of_file(stream);                                                       \
		return NEXT(name)(stream);                                                         \
	}

/* clang-format off */
#define ITEMS size_t size, size_t count, FILE *stream
#define LINE char **line, size_t *room

READ(size_t,  fread,                (void *to, ITEMS),              (to, size, count, stream))
READ(size_t,  fread_unlocked,       (void *to, ITEMS),              (to, size, count, stream))
READ(size_t,  __fread_chk,          (void *to, size_t room, ITEMS), (to, room, size, count, stream))
READ(size_t,  __fread_unlocked_chk, (void *to, size_t room, ITEMS), (to, room, size, count, stream))
READ(char *,  fgets,                (char *to, int size, FILE *stream), (to, size, stream))
READ(char *,  fgets_unlocked,       (char *to, int size, FILE *stream), (to, size, stream))
READ(char *,  __fgets_chk,          (char *to, size_t room, int size, FILE *stream),
     (to, room, size, stream))
READ(char *,  __fgets_unlocked_chk, (char *to, size_t room, int size, FILE *stream),
     (to, room, size, stream))
READ(ssize_t, getline,              (LINE, FILE *stream),           (line, room, stream))
READ(ssize_t, getdelim,             (LINE, int last, FILE *stream), (line, room, last, stream))
READ(ssize_t, __getdelim,           (LINE, int last, FILE *stream), (line, room, last, stream))
READ(int,     getc,                 (FILE *stream),                 (stream))
READ(int,     fgetc,                (FILE *stream),                 (stream))
READ(int,     getc_unlocked,        (FILE *stream),                 (stream))
READ(int,     __uflow,              (FILE *stream),                 (stream))

ASK(feof)
ASK(feof_unlocked)
ASK(ferror)
ASK(ferror_unlocked)
/* clang-format on */
