#include "input.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	fuzz(&(struct input){ bytes, size });
	return 0;
}

void take_bytes(struct input *input, void *to, size_t size)
{
	size_t there = MIN(size, input->left);

	memset(mempcpy(to, input->bytes, there), 0, size - there);
	input->bytes += there;
	input->left -= there;
}

uint32_t take(struct input *input, size_t size)
{
	uint32_t value = 0;

	take_bytes(input, &value, size);
	return le32toh(value);
}

void damage(struct input *input, uint8_t *bytes, size_t size)
{
	for (unsigned count = take(input, 1) % 8; count && size; count--) {
		size_t place = take(input, 2) % size;

		bytes[place] ^= take(input, 1);
	}
}
