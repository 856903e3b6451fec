/*
 * Nobody is left to remove the tree, so its name says what is in it, and all of a user's processes
 * that see the same addresses share one. Each writes it again, with the same bytes.
 */
#include "preload/paths/tree.h"

#include <fcntl.h>
#include <libdeflate.h>
#include <net/if.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/sys.h"
#include "base/util.h"
#include "wire/bytes.h"
#include "wire/gid.h"

#define DEVICE "sys/class/infiniband/urcm0"
#define PORT DEVICE "/ports/1"

enum { MAX_GIDS = 128, MAX_RIVALS = 16 };

struct facts {
	__be64 guid;
	struct {
		union ibv_gid gid;
		char interface[IF_NAMESIZE]; /* empty in an empty entry */
	} entries[MAX_GIDS];
};

static char root[256];

static bool ask_device(struct facts *facts)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices ? ibv_open_device(devices[0]) : NULL;
	struct ibv_gid_entry entry;

	ibv_free_device_list(devices);
	if (!context)
		return false;
	facts->guid = ibv_get_device_guid(context->device);
	for (uint32_t i = 0; i < MAX_GIDS; i++)
		if (!ibv_query_gid_ex(context, 1, i, &entry, 0) &&
		    if_indextoname(entry.ndev_ifindex, facts->entries[i].interface))
			facts->entries[i].gid = entry.gid;
	return !ibv_close_device(context);
}

/* Another user may have taken a name. Returns the directory's descriptor. */
static int open_root(const struct facts *facts)
{
	const char *parent = secure_getenv("TMPDIR");
	struct stat status;

	for (int rivals = 0; rivals < MAX_RIVALS; rivals++) {
		int fd;

		snprintf(root, sizeof(root), "%s/urcm-%u-%08x-%d",
			 parent && parent[0] == '/' ? parent : P_tmpdir, geteuid(),
			 libdeflate_crc32(0, facts, sizeof(*facts)), rivals);
		mkdir(root, S_IRWXU);
		fd = sys(openat, AT_FDCWD, root, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
		if (fd >= 0 && !fstat(fd, &status) && status.st_uid == geteuid() &&
		    !(status.st_mode & (S_IRWXG | S_IRWXO)))
			return fd;
		sys(close, fd);
	}
	return -1;
}

/* Make all that comes before a slash in @path. */
static void make_directories(int top, char *path)
{
	for (char *slash = path; (slash = strchr(slash, '/')); *slash++ = '/') {
		*slash = '\0';
		mkdirat(top, path, S_IRWXU);
	}
}

/* A file of one line; or, if @line is NULL, only the directories. */
__attribute__((format(printf, 3, 4))) static bool put(int top, const char *line, const char *format,
						      ...)
{
	char path[128];
	va_list arguments;
	bool is_written;
	int fd;

	va_start(arguments, format);
	vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);
	make_directories(top, path);
	if (!line)
		return true;
	fd = sys(openat, top, path, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
	is_written = fd >= 0 && dprintf(fd, "%s\n", line) > 0;
	sys(close, fd);
	return is_written;
}

struct hex {
	char text[sizeof(union ibv_gid) / 2 * sizeof("0000")];
};

/* In groups of four digits. */
static struct hex hex(const void *bytes, size_t size)
{
	struct hex out;

	for (size_t i = 0, length = 0; i < size; i += 2)
		length += sprintf(out.text + length, "%s%04x", i ? ":" : "",
				  (unsigned)get_be((const uint8_t *)bytes + i, 2));
	return out;
}

static bool fill(int top, const struct facts *facts)
{
	static const char *const fixed[][2] = {
		{ DEVICE "/node_type", "1: CA" },    { DEVICE "/device/numa_node", "-1" },
		{ PORT "/link_layer", "Ethernet" },  { PORT "/state", "4: ACTIVE" },
		{ PORT "/phys_state", "5: LinkUp" }, { PORT "/pkeys/0", "0xffff" },
	};
	bool is_whole = put(top, hex(&facts->guid, sizeof(facts->guid)).text, DEVICE "/node_guid");

	for (size_t i = 0; i < ARRAY_SIZE(fixed); i++)
		is_whole &= put(top, fixed[i][1], "%s", fixed[i][0]);
	for (unsigned i = 0; i < MAX_GIDS; i++)
		if (facts->entries[i].interface[0])
			is_whole &=
				put(top, hex(&facts->entries[i].gid, sizeof(union ibv_gid)).text,
				    PORT "/gids/%u", i) &&
				put(top, "RoCE v2", PORT "/gid_attrs/types/%u", i) &&
				put(top, facts->entries[i].interface, PORT "/gid_attrs/ndevs/%u",
				    i);
	put(top, NULL, DEVICE "/device/net/%s/", facts->entries[0].interface);
	/* Programs want only to see a character device that they may open. */
	put(top, NULL, "dev/infiniband/");
	return is_whole &&
	       (!symlinkat("/dev/null", top, "dev/infiniband/urcm0") || errno == EEXIST);
}

static void make_tree(void)
{
	struct facts facts = { 0 };
	int top = ask_device(&facts) ? open_root(&facts) : -1;

	if (top < 0 || !fill(top, &facts)) {
		log_warn("cannot write the device's files in '%s', so programs such as UCX will "
			 "not see it; set TMPDIR",
			 root);
		root[0] = '\0';
	}
	sys(close, top);
}

const char *tree_root(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, make_tree);
	return root[0] ? root : NULL;
}
