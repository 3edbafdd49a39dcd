//! Docker Sandboxes kits.
