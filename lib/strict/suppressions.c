#include "strict/suppressions.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/items.h"
#include "base/log.h"
#include "strict/known_bugs.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum { CACHE_BITS = 12 };

struct suppression {
	struct suppression *next;
	char glob[];
};

/* The user's, for each check. They do not change once suppressions_start() has returned. */
static struct suppression *suppressions[STRICT_NAME_COUNT];

/* Reading the file */

/* As for a sanitizer, a pattern matches any part of a name, and only *, ^ and $ are special. */
static void translate(char *glob, const char *pattern, const char *end)
{
	if (*pattern == '^')
		pattern++;
	else
		*glob++ = '*';
	for (; pattern < end; pattern++) {
		if (*pattern == '$' && pattern + 1 == end)
			return;
		if (strchr("?[\\", *pattern))
			*glob++ = '\\';
		*glob++ = *pattern;
	}
	*glob = '*';
}

/* Returns NULL, or what is wrong with the line. */
static const char *read_line(const char *line)
{
	const char *end = line + strlen(line);
	enum strict_check check = 0;
	struct suppression *suppression;

	item_read_word(&line, BYTE_ORDER_MARK);
	if (item_is_last(line) || item_read_word(&line, "#"))
		return NULL;
	if (!strchr(line, ':'))
		return "expected CHECK:PATTERN, such as leak:libfabric";
	while (check < STRICT_NAME_COUNT && !item_read_name(&line, strict_check_name(check)))
		check++;
	if (check == STRICT_NAME_COUNT || !item_read_word(&line, ":"))
		return "no check has that name; urcm(1) lists them";
	if (item_is_last(line))
		return "expected a function, source file or library after the colon";
	while (isspace((unsigned char)*line))
		line++;
	while (end > line && isspace((unsigned char)end[-1]))
		end--;
	suppression = calloc(1, sizeof(*suppression) + 2 * (end - line) + sizeof("**"));
	if (!suppression)
		return "out of memory";
	translate(suppression->glob, line, end);
	suppression->next = suppressions[check];
	suppressions[check] = suppression;
	return NULL;
}

bool suppressions_read(const char *path, void (*complain)(const char *format, ...))
{
	FILE *file = fopen(path, "re");
	bool is_good = true;
	char *line = NULL;
	size_t size = 0;
	ssize_t length;

	for (unsigned number = 1; file && (length = getline(&line, &size, file)) > 0; number++) {
		const char *problem =
			memchr(line, 0, length) ? "expected text in UTF-8" : read_line(line);

		if (problem)
			complain("%s:%u: in '%.*s': %s", path, number,
				 (int)MIN(strcspn(line, "\r\n"), 80U), line, problem);
		is_good &= !problem;
	}
	if (!file || ferror(file)) {
		complain("cannot read the suppressions in %s: %s", path, error_text(-errno));
		is_good = false;
	}
	free(line);
	if (file)
		fclose(file);
	return is_good;
}

static void start(void)
{
	const char *path = secure_getenv(SUPPRESSIONS_VARIABLE);
	bool has_symbols = backtrace_prepare();
	int cancel_state;

	if (!path || !*path)
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	suppressions_read(path, log_line);
	pthread_setcancelstate(cancel_state, NULL);
	if (!has_symbols)
		log_warn("libdw is not installed, so suppressions match only programs and "
			 "libraries");
}

void suppressions_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start);
}

/* Matching */

static const char *file_name(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

static bool is_known_bug(enum strict_check check, const char *module)
{
	for (const struct known_bug *bug = known_bugs; bug->module; bug++)
		if (bug->check == check && !fnmatch(bug->module, file_name(module), 0))
			return true;
	return false;
}

/* A pattern that starts with ^ can name a file without its directory. */
static bool is_suppressed(enum strict_check check, const char *name)
{
	for (struct suppression *each = suppressions[check]; name && each; each = each->next)
		if (!fnmatch(each->glob, name, 0) || !fnmatch(each->glob, file_name(name), 0))
			return true;
	return false;
}

static bool covers_frame(const struct frame *frame, void *argument)
{
	enum strict_check check = *(enum strict_check *)argument;

	return is_known_bug(check, frame->module) || is_suppressed(check, frame->module) ||
	       is_suppressed(check, frame->place.function) ||
	       is_suppressed(check, frame->place.file);
}

static bool search(enum strict_check check, const struct backtrace *trace)
{
	return covers_frame(&(struct frame){ .module = program_invocation_name }, &check) ||
	       backtrace_search(trace, suppressions[check] != NULL, covers_frame, &check);
}

/* Each entry of the cache is the hash of a check and a place, with the answer as its lowest bit. */
bool suppressions_cover(enum strict_check check, const struct backtrace *trace)
{
	static _Atomic uint64_t cache[1 << CACHE_BITS];
	uint64_t hash = (backtrace_hash(trace) + check + 1) * UINT64_C(0x9e3779b97f4a7c15);
	_Atomic uint64_t *entry = &cache[hash >> (64 - CACHE_BITS)];
	uint64_t cached = load_relaxed(entry);

	if (cached >> 1 != hash >> 1) {
		cached = (hash & ~UINT64_C(1)) | search(check, trace);
		/* Helgrind sees no race with an exchange. */
		atomic_exchange(entry, cached);
	}
	return cached & 1;
}
