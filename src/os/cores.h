#pragma once

/* The cores that this process may run on. */
long cores_count(void);
