/* The call that we make of libdeflate, which goes to a private copy. */
#include <libdeflate.h>

#include "isolation/private_copy.h"

static struct private_copy libdeflate = { "libdeflate.so.0" };

__attribute__((constructor)) static void load_libdeflate(void)
{
	private_copy_load(&libdeflate);
}

FORWARD(libdeflate, uint32_t, libdeflate_crc32, (uint32_t crc, const void *buffer, size_t len), crc,
	buffer, len)
