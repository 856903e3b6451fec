/*
 * Accessing registered memory while a checker watches. A transfer that has a completion stays
 * visible, so a program that touches its buffer too early is still reported. A peer's WRITE, READ
 * or atomic has no completion here, and the program orders it by means that no checker can see.
 */
#include "base/checkers.h"
#include "device/internal.h"

static void copy_piece(const struct span *span, const struct iovec *piece, uint8_t *bytes,
		       bool is_write)
{
	struct span one = { .count = 1, .pieces = { *piece } };

	if (span->is_remote)
		checkers_begin_hiding();
	if (is_write)
		span_write(&one, bytes);
	else
		span_read(&one, (struct room){ bytes });
	if (span->is_remote) {
		checkers_end_hiding();
		checkers_forget_accesses(piece->iov_base, piece->iov_len);
	}
	/* An adapter sends uninitialised padding without complaint, and what arrives is data. */
	checkers_mark_defined(is_write ? piece->iov_base : bytes, piece->iov_len);
}

static bool copy(const struct span *span, uint8_t *bytes, bool is_write)
{
	for (unsigned i = 0; i < span->count; bytes += span->pieces[i++].iov_len)
		copy_piece(span, &span->pieces[i], bytes, is_write);
	return true;
}

static bool read_span(const struct span *span, uint8_t *to)
{
	return copy(span, to, false);
}

static bool write_span(const struct span *span, const uint8_t *from)
{
	return copy(span, (uint8_t *)from, true);
}

static bool prepare_atomic(void *word)
{
	checkers_forget_accesses(word, sizeof(uint64_t));
	return true;
}

const struct pager checked_pager = { read_span, write_span, prepare_atomic };
