#include "carrier/tap/capture.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/descriptor.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/signals.h"

static int lock_file(int fd, int command, short type)
{
	int err;

	do
		err = sys(fcntl, fd, command, &(struct flock){ .l_type = type });
	while (err == -EINTR);
	return err;
}

static bool begins_with(int fd, const uint8_t header[PCAP_HEADER_SIZE])
{
	uint8_t found[PCAP_HEADER_SIZE];

	return sys(preadv, fd, &(struct iovec){ found, sizeof(found) }, 1L, 0L, 0L) ==
		       sizeof(found) &&
	       memcmp(found, header, sizeof(found)) == 0;
}

static int append(int fd, const uint8_t *bytes, size_t size)
{
	struct rlimit limit = { 0 };
	sigset_t old;
	off_t end;
	int written;

	signals_hold_for_write(&old);
	written = signals_release_after_write(&old, sys(write, fd, bytes, size));
	if (written < 0 || (size_t)written == size)
		return MIN(written, 0);
	/*
	 * Readers refuse a file that ends within a record. A short write sets no errno, so find the
	 * cause.
	 */
	getrlimit(RLIMIT_FSIZE, &limit);
	end = lseek(fd, 0, SEEK_CUR);
	if (end < written || ftruncate(fd, end - written))
		return -EIO;
	return (rlim_t)end == limit.rlim_cur ? -EFBIG : -ENOSPC;
}

/*
 * Each writer holds a read lock. One that gets the write lock is the only writer, and empties the
 * file.
 */
static int take_part(int fd)
{
	bool is_alone = !lock_file(fd, F_OFD_SETLK, F_WRLCK);
	uint8_t header[PCAP_HEADER_SIZE];
	struct stat status;
	int err = sys_result(fstat(fd, &status));

	pcap_put_header(header);
	if (!err && !S_ISREG(status.st_mode))
		err = -ESPIPE;
	if (!err && is_alone && (!status.st_size || begins_with(fd, header))) {
		err = sys(ftruncate, fd, 0L);
		if (!err)
			err = append(fd, header, sizeof(header));
	}
	if (!err)
		err = lock_file(fd, F_OFD_SETLKW, F_RDLCK);
	return err || begins_with(fd, header) ? err : -EEXIST;
}

/* A capture holds the program's data and keys, so only its owner may read it. */
int capture_open(const char *path)
{
	int fd = sys(openat, AT_FDCWD, path,
		     O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0600);
	int err = fd < 0 ? 0 : take_part(fd);

	if (err)
		sys(close, fd);
	return err ? err : fd;
}

const char *capture_error_text(int err)
{
	if (err == -EEXIST)
		return "it holds something other than a capture of ours; choose another name";
	return err == -ESPIPE ? "it is not a plain file" : error_text(err);
}

_Atomic uint32_t capture_id;
static int capture_fd;

static uint32_t id_of(int fd)
{
	struct stat status;

	return fstat(fd, &status) ? 0 : (status.st_ino + (status.st_dev << 20)) << 1 | 1;
}

/* A forked child keeps the descriptor, unless it has closed all of them as a daemon does. */
void capture_start(void)
{
	const char *path = secure_getenv("URCM_CAPTURE");

	if (capture_id && id_of(capture_fd) == capture_id)
		return;
	capture_id = 0;
	if (!path || !*path)
		return;
	capture_fd = descriptor_adopt(capture_open(path));
	capture_id = id_of(capture_fd);
	if (capture_fd < 0)
		log_warn("cannot capture to %s: %s", path, capture_error_text(capture_fd));
}

static void append_record(const struct packet *packet, const struct path *from)
{
	static uint8_t record[PCAP_MAX_RECORD];
	struct timespec now;
	int err = -EBADF;

	clock_gettime(CLOCK_REALTIME, &now);
	if (descriptor_is_ours(capture_fd))
		err = append(capture_fd, record, pcap_put_record(record, &now, from, packet));
	if (!err)
		return;
	log_warn("the capture ends here: %s", capture_error_text(err));
	descriptor_close(capture_fd);
	capture_id = 0;
}

void capture_packet(const struct packet *packet, const struct path *from)
{
	static struct lock lock = LOCK_INIT(LOCK_TAP);

	lock_take(&lock);
	if (capture_id)
		append_record(packet, from);
	lock_release(&lock);
}
