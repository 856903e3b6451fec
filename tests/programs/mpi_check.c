/*
 * Checks every word that MPI delivers, at sizes on both sides of the usual eager limits.
 * With the argument "one-sided" it also checks windows. Rank 0 ends by printing "passed".
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { MAX_WORDS = 1 << 17, MAX_RANKS = 8, INCREMENTS = 10 };

static int rank, ranks;
static uint64_t ours[MAX_RANKS * MAX_WORDS], theirs[MAX_RANKS * MAX_WORDS];

/* Differs for each sender, receiver, size and place, so that misdelivered data cannot pass. */
static uint64_t word(int from, int to, int count, int index)
{
	return (uint64_t)(from + 1) << 56 | (uint64_t)to << 48 | (uint64_t)count << 24 | index;
}

static void fill(uint64_t *words, int to, int count)
{
	for (int i = 0; i < count; i++)
		words[i] = word(rank, to, count, i);
}

static void expect(const char *call, uint64_t found, uint64_t wanted)
{
	if (found == wanted)
		return;
	printf("rank %d: %s gave %#jx in place of %#jx\n", rank, call, (uintmax_t)found,
	       (uintmax_t)wanted);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void expect_words(const char *call, const uint64_t *words, int from, int to, int count)
{
	for (int i = 0; i < count; i++)
		expect(call, words[i], word(from, to, count, i));
}

static void check_point_to_point(int count)
{
	for (int step = 1; step < ranks; step++) {
		int to = (rank + step) % ranks, from = (rank + ranks - step) % ranks;
		MPI_Request request;

		fill(ours, to, count);
		MPI_Irecv(theirs, count, MPI_UINT64_T, from, step, MPI_COMM_WORLD, &request);
		MPI_Send(ours, count, MPI_UINT64_T, to, step, MPI_COMM_WORLD);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		expect_words("MPI_Send", theirs, from, rank, count);
	}
}

static void check_collectives(int count)
{
	fill(theirs, 0, count);
	MPI_Bcast(theirs, count, MPI_UINT64_T, ranks - 1, MPI_COMM_WORLD);
	expect_words("MPI_Bcast", theirs, ranks - 1, 0, count);

	fill(ours, 0, count);
	MPI_Allreduce(ours, theirs, count, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++) {
		uint64_t sum = 0;

		for (int from = 0; from < ranks; from++)
			sum += word(from, 0, count, i);
		expect("MPI_Allreduce", theirs[i], sum);
	}

	for (int to = 0; to < ranks; to++)
		fill(&ours[(size_t)to * count], to, count);
	MPI_Alltoall(ours, count, MPI_UINT64_T, theirs, count, MPI_UINT64_T, MPI_COMM_WORLD);
	for (int from = 0; from < ranks; from++)
		expect_words("MPI_Alltoall", &theirs[(size_t)from * count], from, rank, count);
}

static void check_put_and_get(MPI_Win window, const uint64_t *exposed, int count)
{
	int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;

	fill(ours, next, count);
	MPI_Win_fence(0, window);
	MPI_Put(ours, count, MPI_UINT64_T, next, 0, count, MPI_UINT64_T, window);
	MPI_Win_fence(0, window);
	expect_words("MPI_Put", exposed, previous, rank, count);
	MPI_Get(theirs, count, MPI_UINT64_T, next, 0, count, MPI_UINT64_T, window);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	expect_words("MPI_Get", theirs, rank, next, count);
}

/* If each increment is atomic, the values that all ranks fetch are 0 to total - 1, once each. */
static void check_atomics(MPI_Win window)
{
	uint64_t one = 1, fetched, sum = 0, total = (uint64_t)ranks * INCREMENTS;

	MPI_Win_lock_all(0, window);
	for (int i = 0; i < INCREMENTS; i++) {
		MPI_Fetch_and_op(&one, &fetched, MPI_UINT64_T, 0, 0, MPI_SUM, window);
		MPI_Win_flush(0, window);
		sum += fetched;
	}
	MPI_Win_unlock_all(window);
	MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	expect("MPI_Fetch_and_op", sum, total * (total - 1) / 2);
}

int main(int argc, char **argv)
{
	static const int counts[] = { 1, 100, 2000, MAX_WORDS };
	static uint64_t exposed[MAX_WORDS];
	MPI_Win window = MPI_WIN_NULL;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	expect("the test for 2 to 8 ranks", ranks >= 2 && ranks <= MAX_RANKS, 1);
	if (argc > 1 && strcmp(argv[1], "one-sided") == 0) {
		MPI_Win_create(exposed, sizeof(exposed), sizeof(*exposed), MPI_INFO_NULL,
			       MPI_COMM_WORLD, &window);
		check_atomics(window);
	}
	for (size_t i = 0; i < sizeof(counts) / sizeof(*counts); i++) {
		check_point_to_point(counts[i]);
		check_collectives(counts[i]);
		if (window != MPI_WIN_NULL)
			check_put_and_get(window, exposed, counts[i]);
	}
	if (window != MPI_WIN_NULL)
		MPI_Win_free(&window);
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d ranks passed\n", ranks);
	return MPI_Finalize();
}
