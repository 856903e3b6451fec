/* Messages on standard error, as URCM_LOG asks: off, warn (the default), explain or debug. */
#pragma once

#include <stdbool.h>
#include <string.h>

enum log_level { LOG_LEVEL_OFF, LOG_LEVEL_WARN, LOG_LEVEL_EXPLAIN, LOG_LEVEL_DEBUG };

bool log_wants(enum log_level level);

/* Write one line, whole, whatever the level. Leaves errno alone. */
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The arguments are evaluated only if the line is wanted. */
#define log_warn(...) (log_wants(LOG_LEVEL_WARN) ? log_line(__VA_ARGS__) : (void)0)
#define log_debug(...) (log_wants(LOG_LEVEL_DEBUG) ? log_line(__VA_ARGS__) : (void)0)

/* The words for a -errno. */
#define error_text(err) strerrordesc_np(-(err))
