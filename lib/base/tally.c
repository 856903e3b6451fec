#include "base/tally.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/sys.h"

struct tally *tally;
static char *tally_path;

struct tally *tally_map(const char *path)
{
	int fd = sys(openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
	struct tally content, *mapped = MAP_FAILED;

	if (fd < 0)
		return NULL;
	errno = EINVAL;
	if (sys(read, fd, &content, sizeof(content)) == sizeof(content) &&
	    memcmp(content.magic, TALLY_MAGIC, sizeof(TALLY_MAGIC)) == 0)
		mapped = mmap(NULL, sizeof(*mapped), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	sys(close, fd);
	return mapped == MAP_FAILED ? NULL : mapped;
}

void tally_start(void)
{
	const char *path = secure_getenv(TALLY_VARIABLE);

	if (!path || !*path)
		return;
	tally_path = strdup(path);
	tally = tally_path ? tally_map(path) : NULL;
	if (!tally)
		log_warn("urcm run will not count this process: cannot use %s: %s", path,
			 error_text(-errno));
}

void tally_append(const void *data, size_t size)
{
	int err = tally ? log_append(tally_path, 0, data, size) : 0;

	/* The file goes when urcm run ends, and a daemon may outlive that. */
	if (err && err != -ENOENT)
		log_warn("urcm run will not list this report: cannot write to %s: %s", tally_path,
			 error_text(err));
}
