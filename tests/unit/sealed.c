/* Which of a peer's files are safe to map. */
#include "carrier/sealed.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "harness.h"

enum { SIZE = 4096, SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL };

static int seal(int fd, off_t size, int seals)
{
	ck_assert(fd >= 0 && !ftruncate(fd, size) && !fcntl(fd, F_ADD_SEALS, seals));
	return fd;
}

TEST(our_own_file_is_accepted_up_to_the_limit)
{
	int fd = sealed_create("test", SIZE);

	ck_assert_int_eq(sealed_size(fd, SIZE), SIZE);
	ck_assert_int_eq(sealed_size(fd, SIZE - 1), -EPROTO);
}

static const int wrong_seals[] = { SEALS & ~F_SEAL_SHRINK, SEALS & ~F_SEAL_GROW,
				   SEALS & ~F_SEAL_SEAL, SEALS | F_SEAL_WRITE };

LOOP_TEST(a_file_with_other_seals_is_refused, COUNT(wrong_seals))
{
	int fd = seal(memfd_create("test", MFD_ALLOW_SEALING), SIZE, wrong_seals[_i]);

	ck_assert_int_eq(sealed_size(fd, SIZE), -EPROTO);
}

TEST(a_file_of_huge_pages_is_refused)
{
	int fd = memfd_create("test", MFD_ALLOW_SEALING | MFD_HUGETLB);
	struct statfs file_system;

	if (fd < 0) {
		puts("skipped: a file of huge pages, because the kernel makes none");
		return;
	}
	ck_assert(!fstatfs(fd, &file_system));
	ck_assert_int_eq(
		sealed_size(seal(fd, file_system.f_bsize, SEALS), (int)file_system.f_bsize),
		-EPROTO);
}
