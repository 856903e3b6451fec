#include "tally_file.h"

#include <dirent.h>
#include <errno.h>
#include <error.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/random.h"
#include "command.h"
#include "host/scratch.h"
#include "strict/finding.h"

#define DIRECTORY_PREFIX "urcm-tally-"

/* Making and removing the file */

static int open_directory(const char *path)
{
	return open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* Returns false if another run has taken the directory for a stale one before we locked it. */
static bool make_directory(struct tally_file *file)
{
	g_free(file->directory);
	file->directory = g_build_filename(scratch_parent(), DIRECTORY_PREFIX "XXXXXX", NULL);
	if (!mkdtemp(file->directory))
		error(EXIT_FAILED, errno, "cannot make a directory in %s", scratch_parent());
	file->directory_fd = open_directory(file->directory);
	/* Where the file system has no locks, no run can take the lock to remove the directory. */
	flock(file->directory_fd, LOCK_SH);
	if (!chmod(file->directory, 0711))
		return true;
	if (errno != ENOENT)
		error(EXIT_FAILED, errno, "cannot use %s", file->directory);
	close(file->directory_fd);
	return false;
}

/* A process that has changed its user must still open the file, so only a secret name guards it. */
struct tally_file tally_file_create(void)
{
	static const struct tally empty = { TALLY_MAGIC };
	struct tally_file file = { 0 };

	if (random_prepare())
		exit(EXIT_FAILED);
	while (!make_directory(&file))
		continue;
	file.path = g_strdup_printf("%s/%016" PRIx64, file.directory, random_u64());
	file.fd = open(file.path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (file.fd < 0 || fchmod(file.fd, 0666) ||
	    write(file.fd, &empty, sizeof(empty)) != sizeof(empty) ||
	    !(file.tally = tally_map(file.path)))
		error(EXIT_FAILED, errno, "cannot create %s", file.path);
	return file;
}

void tally_file_remove(struct tally_file *file)
{
	unlink(file->path);
	rmdir(file->directory);
	munmap(file->tally, sizeof(*file->tally));
	close(file->fd);
	close(file->directory_fd);
	g_free(file->path);
	g_free(file->directory);
}

static void remove_if_stale(const char *path)
{
	int fd = open_directory(path);
	DIR *directory = fd < 0 ? NULL : fdopendir(fd);
	struct stat status;

	if (!directory)
		return;
	if (!fstat(fd, &status) && status.st_uid == geteuid() && !flock(fd, LOCK_EX | LOCK_NB)) {
		for (const struct dirent *entry; (entry = readdir(directory));)
			if (strspn(entry->d_name, "0123456789abcdef") == 16)
				unlinkat(fd, entry->d_name, 0);
		rmdir(path);
	}
	closedir(directory);
}

void tally_files_remove_stale(void)
{
	g_autofree char *pattern =
		g_build_filename(scratch_parent(), DIRECTORY_PREFIX "??????", NULL);
	glob_t paths = { 0 };

	glob(pattern, GLOB_NOSORT, NULL, &paths);
	for (size_t i = 0; i < paths.gl_pathc; i++)
		remove_if_stale(paths.gl_pathv[i]);
	globfree(&paths);
}

/* Reading the findings, which are untrusted */

json_t *text_json(const char *text)
{
	g_autofree char *valid = g_utf8_make_valid(text, -1);

	return json_string(valid);
}

/* NULL if the field is empty. */
static json_t *field_json(const char *field, size_t size)
{
	g_autofree char *text = g_strndup(field, size);

	return *text ? text_json(text) : NULL;
}

#define FIELD(array) field_json(array, sizeof(array))

static json_t *frame_json(const struct finding_frame *frame)
{
	return json_pack("{s:o? s:o? s:o? s:o? s:I}", "function", FIELD(frame->function), "file",
			 FIELD(frame->file), "line",
			 *frame->file ? json_integer(frame->line) : NULL, "module",
			 FIELD(frame->module), "offset", (json_int_t)frame->offset);
}

static json_t *finding_json(const struct finding *finding)
{
	json_t *backtraces = json_array(), *frames = NULL;

	for (const struct finding_frame *frame = finding->frames;
	     frame < &finding->frames[finding->frame_count]; frame++) {
		if (*frame->heading || !frames) {
			frames = json_array();
			json_array_append_new(backtraces,
					      json_pack("{s:o? s:o}", "heading",
							FIELD(frame->heading), "frames", frames));
		}
		json_array_append_new(frames, frame_json(frame));
	}
	/* clang-format off */
	return json_pack("{s:s s:s s:I s:o? s:o? s:o}",
		"kind",       finding_kind(finding->check),
		"check",      strict_check_name(finding->check),
		"pid",        (json_int_t)finding->pid,
		"program",    FIELD(finding->program),
		"message",    FIELD(finding->message),
		"backtraces", backtraces);
	/* clang-format on */
}

static bool read_finding(int fd, struct finding *finding)
{
	ssize_t size = finding_size(0);

	if (read(fd, finding, size) != size || finding->check >= STRICT_NAME_COUNT ||
	    finding->frame_count > MAX_FINDING_FRAMES)
		return false;
	size = finding->frame_count * sizeof(*finding->frames);
	return read(fd, finding->frames, size) == size;
}

static void pass_on_counts(const struct tally *ours)
{
	for (enum tally_counter counter = 0; counter < TALLY_COUNT; counter++)
		tally_add(counter, ours->counts[counter]);
	for (enum call call = 0; call < CALL_COUNT; call++) {
		uint64_t count = ours->most_calls[call], most = 0;

		while (most < count &&
		       !atomic_compare_exchange_weak(&tally->most_calls[call], &most, count))
			continue;
	}
}

json_t *tally_file_collect(const struct tally_file *file, bool passes_on)
{
	static struct finding finding;
	json_t *findings = json_array();

	if (passes_on && !tally)
		tally_start();
	while (read_finding(file->fd, &finding)) {
		json_array_append_new(findings, finding_json(&finding));
		if (passes_on)
			tally_append(&finding, finding_size(finding.frame_count));
	}
	if (passes_on && tally)
		pass_on_counts(file->tally);
	return findings;
}
