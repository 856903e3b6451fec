/*
 * A model checker for code that shares memory between processes.
 *
 * The parts of a story take turns at each access to the shared memory, in every possible order. So
 * each is seen stopped at each of its steps, while the others run to their ends. The build includes
 * this ahead of every file of the test, which makes urcm's own atomics go through the model.
 */
#pragma once

#include "base/util.h"

enum { MOST_PARTS = 3 };

struct story {
	void (*start)(void); /* puts everything back as it was, before each order is tried */
	void (*parts[MOST_PARTS])(void);
	void (*end)(void); /* is skipped for an order that is given up as a repetition */
	void *shared;	   /* other memory belongs to one part each */
	size_t shared_size;
	/*
	 * Whether a part's stores stay in a buffer of its own until it executes a fence, which is
	 * the worst that a processor may do to them. Otherwise each is seen at once.
	 */
	bool delays_stores;
};

/* Orders that lead to the same state are followed only once from there. */
void interleave(const struct story *story);

/* For a part's use: that part takes no further step. */
void interleave_kill(unsigned part);

/* The lines of the fences that have been executed. The one at @removed_line has no effect. */
extern struct fences {
	int lines[8], count, removed_line;
} fences;

/*
 * A step that other parts see whole, such as a system call: model_step(), and then any number of
 * the next two, on words of the shared memory.
 */
void model_step(void);
uint64_t model_read(const volatile void *place, size_t size);
void model_write(volatile void *place, size_t size, uint64_t value);

/* The atomics */

uint64_t model_load(const volatile void *place, size_t size);
void model_store(volatile void *place, size_t size, uint64_t value);
uint64_t model_exchange(volatile void *place, size_t size, uint64_t value);
bool model_compare_exchange(volatile void *place, size_t size, void *expected, uint64_t value);
void model_fence(int line);

/* Some headers store pointers, which may be narrower. */
#define AS_NUMBER(value) _Generic(value, uint64_t : (value), default : (uintptr_t)(value))

#undef atomic_load_explicit
#undef atomic_store_explicit
#undef atomic_exchange
#undef atomic_compare_exchange_strong
#undef atomic_thread_fence
#define atomic_load_explicit(place, order) model_load(place, sizeof(*(place)))
#define atomic_store_explicit(place, value, order)                                                 \
	model_store(place, sizeof(*(place)), AS_NUMBER(value))
#define atomic_exchange(place, value) model_exchange(place, sizeof(*(place)), value)
#define atomic_compare_exchange_strong(place, expected, value)                                     \
	model_compare_exchange(place, sizeof(*(place)), expected, value)
#define atomic_thread_fence(order)                                                                 \
	((order) == memory_order_seq_cst ? model_fence(__LINE__) : (void)0)
