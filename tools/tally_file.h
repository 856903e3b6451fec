/*
 * The supervisor's side of a tally (base/tally.h). Its file is in a directory of its own, on which
 * the supervisor holds a lock. A directory that nobody has locked is that of a killed supervisor.
 */
#pragma once

#include <jansson.h>

#include "base/tally.h"

struct tally_file {
	char *directory, *path;
	int directory_fd, fd;
	struct tally *tally;
};

struct tally_file tally_file_create(void);

/*
 * Returns the findings, in the form of --report. With @passes_on, also adds them and the counts to
 * the tally of an enclosing urcm run.
 */
json_t *tally_file_collect(const struct tally_file *file, bool passes_on);

void tally_file_remove(struct tally_file *file);

/* Remove those that this user's killed supervisors have left. */
void tally_files_remove_stale(void);

/* A JSON string of any bytes. Those that are not UTF-8 become U+FFFD. */
json_t *text_json(const char *text);
