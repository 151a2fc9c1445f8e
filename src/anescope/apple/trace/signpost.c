// os_signpost for ctypes. Instruments looks names and formats up in the image that emitted them,
// so they must be literals in compiled code (oshai/kotlin-logging, pull request 594). The span's
// own name travels as the message.

#include <os/signpost.h>
#include <stdint.h>

static os_log_t points_of_interest;

__attribute__((constructor)) static void open_log(void) {
    points_of_interest = os_log_create("anescope", "PointsOfInterest");
}

uint64_t anescope_begin(const char *label) {
    os_signpost_id_t id = os_signpost_id_generate(points_of_interest);
    os_signpost_interval_begin(points_of_interest, id, "span", "%{public}s", label);
    return id;
}

void anescope_end(uint64_t id) {
    os_signpost_interval_end(points_of_interest, id, "span");
}
