/*
 * Messages, as URCM_LOG asks: off, warn (the default), explain or debug. They go to standard error,
 * unless URCM_LOG_FILE gives each process a file.
 */
#pragma once

#include <stdbool.h>
#include <string.h>

#define LOG_FILE_VARIABLE "URCM_LOG_FILE"
enum { LOG_PREFIX_SIZE = 512 };

enum log_level { LOG_LEVEL_OFF, LOG_LEVEL_WARN, LOG_LEVEL_EXPLAIN, LOG_LEVEL_DEBUG };

bool log_wants(enum log_level level);

/* Write one line, whole, whatever the level. Leaves errno alone. */
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/*
 * Open a file with the further @flags, append to it in one write, and close it. Returns 0 or
 * -errno. This raises no signal, and is no cancellation point.
 */
int log_append(const char *path, int flags, const void *data, size_t size);

/* The arguments are evaluated only if the line is wanted. */
#define log_warn(...) (log_wants(LOG_LEVEL_WARN) ? log_line(__VA_ARGS__) : (void)0)
#define log_debug(...) (log_wants(LOG_LEVEL_DEBUG) ? log_line(__VA_ARGS__) : (void)0)

/* The words for a -errno. */
#define error_text(err) strerrordesc_np(-(err))
