/* One report of --strict, in the form in which a process appends it to the tally's file. */
#pragma once

#include "strict/checks.h"

enum { MAX_FINDING_FRAMES = 96 };

/* Each string is cut to fit, and is empty if unknown. */
struct finding_frame {
	char heading[64]; /* set in the first frame of each backtrace */
	char function[256], file[256], module[256];
	uint32_t line, offset;
};

/* In the file, only the frames that are in use follow the rest. */
struct finding {
	uint32_t check, pid, frame_count;
	char program[64], message[400];
	struct finding_frame frames[MAX_FINDING_FRAMES];
};

static inline size_t finding_size(uint32_t frame_count)
{
	return offsetof(struct finding, frames) + frame_count * sizeof(struct finding_frame);
}

static inline bool finding_is_bug(enum strict_check check)
{
	return check >= STRICT_BUFFER_REUSE && check < STRICT_LEAK;
}

static inline const char *finding_kind(enum strict_check check)
{
	if (check < STRICT_BUFFER_REUSE)
		return "refusal";
	return finding_is_bug(check) ? "bug" : "warning";
}
