/* A transport whose write takes everything, and sends in the background what there is no room for.
 * It lies below a layer that cannot take its bytes back, such as a TLS record that is half out:
 * its user may have timed out, and never make another call. `flush` tells when all has gone. */
#pragma once

#include "io/descriptor.h"

/* The layer, for a stream on `descriptor`; or NULL if there is no memory. */
struct transport *outbox_new(struct descriptor *descriptor);
