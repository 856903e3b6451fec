/* The call that we make of ISA-L, which goes to a private copy. */
#include <isa-l/crc.h>

#include "isolation/private_copy.h"

static struct private_copy libisal = { "libisal.so.2" };

__attribute__((constructor)) static void load_libisal(void)
{
	private_copy_load(&libisal);
}

FORWARD(libisal, uint32_t, crc32_gzip_refl,
	(uint32_t init_crc, const unsigned char *buf, uint64_t len), init_crc, buf, len)
