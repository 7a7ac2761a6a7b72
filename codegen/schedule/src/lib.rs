//! Schedules, weight packing and host programs of the kiln compiler.
