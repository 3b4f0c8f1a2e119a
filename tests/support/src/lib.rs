//! What the end-to-end tests of rocsys share.
