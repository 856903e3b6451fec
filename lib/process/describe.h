/* The software device's part of a status report. */
#pragma once

/* Call status_put() for each of its objects. The caller holds the control lock. */
void describe_objects(void);
